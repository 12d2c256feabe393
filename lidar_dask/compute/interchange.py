"""Arrays of other libraries, such as PyTorch and JAX, taken and given back through DLPack without a copy."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from ..engines.base import Array
from ..errors import RequestError

CUDA_DEVICE_TYPES = (2, 13)  # DLPack's numbers for device memory and managed memory


def is_cupy(array: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def gpu_of(array: Any) -> int | None:
    """The number of the GPU that holds an array of any library. None for the host, and for what is no array."""
    if is_cupy(array):
        return array.device.id
    if not _speaks_dlpack(array):
        return None
    try:
        device_type, number = array.__dlpack_device__()
    except (TypeError, BufferError):  # Arrow's booleans, and NumPy's rarer types, which DLPack cannot describe
        return None
    return int(number) if device_type in CUDA_DEVICE_TYPES else None


def adopted(array: Any, engine: str) -> Any:
    """The same memory as a CuPy or NumPy array. What NumPy can convert by itself is left as it is."""
    if is_cupy(array):
        return array
    number, converts_itself = gpu_of(array), hasattr(type(array), "__array__")
    if number is None:
        return np.from_dlpack(array) if _speaks_dlpack(array) and not converts_itself else array
    if engine == "gpu":
        cupy = importlib.import_module("cupy")
        with cupy.cuda.Device(number):
            return cupy.from_dlpack(array)  # CuPy's current stream waits for the array, and a session for that stream
    if converts_itself:
        with suppress(TypeError):  # JAX copies to the host, and PyTorch refuses
            return np.asarray(array)
    raise RequestError(
        f"The {type(array).__name__} is on GPU {number}, and the CPU engine was chosen. Move it to the host, or "
        "choose the device gpu."
    )


def on_device_of(array: Any) -> AbstractContextManager[Any]:
    """Meanwhile CuPy makes its arrays beside this one. Other libraries' callers never set CuPy's current GPU."""
    return sys.modules["cupy"].cuda.Device(array.device.id) if is_cupy(array) else nullcontext()


class Delivery(NamedTuple):
    """How results reach the caller."""

    on_gpu: bool  # whether they stay there if the points are there
    convert: Callable[[Array], Any] = lambda values: values

    @classmethod
    def of(cls, xyz: Any, same_kind: bool) -> "Delivery":
        """CuPy gives CuPy. Anything else gives NumPy, unless the caller asks for the same kind."""
        if not same_kind or is_cupy(xyz) or isinstance(xyz, np.ndarray):
            return cls(is_cupy(xyz))
        return cls(True, _from_dlpack_of(xyz))


def _from_dlpack_of(array: Any) -> Callable[[Array], Any]:
    try:
        return array_namespace(array).from_dlpack
    except TypeError:
        raise RequestError(
            f"same_kind needs xyz to be an array of NumPy, CuPy, PyTorch, JAX or the like, not a "
            f"{type(array).__name__}. Leave it out to get NumPy arrays."
        ) from None


def _speaks_dlpack(array: Any) -> bool:
    return hasattr(type(array), "__dlpack_device__")
