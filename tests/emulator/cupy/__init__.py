"""A stand-in for the few parts of CuPy that the GPU engine uses, with kernels compiled for the host.

With its folder first on the path, the engine's own Python and CUDA code runs unchanged. Arrays come from
the current allocator, start out as junk and end at a guard page. It shows nothing about speed or races.
"""

import ctypes
import hashlib
import mmap
import os
import re
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

EMULATED = True
HEADER = Path(__file__).parent.parent / "cuda_on_host.h"
BUILT = Path(tempfile.gettempdir()) / f"lidar-dask-emulator-{os.getuid()}"
_state = threading.local()
_launching = threading.Lock()
_libc = ctypes.CDLL(None)


class Memory:
    def __init__(self, size):
        padded = -(-size // 16) * 16
        length = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        self._pages = mmap.mmap(-1, length + mmap.PAGESIZE)
        end = ctypes.addressof(ctypes.c_char.from_buffer(self._pages)) + length
        _libc.mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0)
        self.ptr = end - padded
        ctypes.memset(self.ptr, 0xA5, padded)


class MemoryPointer:
    device_id = 0

    def __init__(self, memory, offset):
        self.mem, self.ptr = memory, memory.ptr + offset


def _malloc(size):
    return MemoryPointer(Memory(size), 0)


@contextmanager
def _using_allocator(allocator):
    before, _state.allocator = getattr(_state, "allocator", _malloc), allocator
    try:
        yield
    finally:
        _state.allocator = before


def _on_host(value, strict=True):
    if isinstance(value, tuple | list):
        return type(value)(_on_host(item, strict) for item in value)
    if strict and isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a NumPy array was mixed with arrays on the device")
    return value._values if isinstance(value, ndarray) else value


def _adopt(result):
    return asarray(np.asarray(result))


def _lifted(function):
    def lifted(*arguments, **options):
        return _adopt(function(*_on_host(arguments), **options))

    return lifted


def _scattering(function):
    """With `at`, for the types that CuPy has atomics for."""

    def at(target, places, values):
        assert target.dtype in (np.int32, np.uint32, np.uint64, np.float32, np.float64)
        function.at(*_on_host((target, places, values)))

    lifted = _lifted(function)
    lifted.at = at
    return lifted


class ndarray:
    device = SimpleNamespace(id=0)
    __array_ufunc__ = None

    def __init__(self, values, owner):
        self._values, self._owner = values, owner

    def _view(self, values):
        shared = isinstance(values, np.ndarray) and (not values.size or np.may_share_memory(values, self._values))
        return ndarray(values, self._owner) if shared else _adopt(values)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
            return getattr(self._values, name)
        if name in ("reshape", "view", "astype", "copy", "min", "max", "sum", "any", "all", "mean", "argmax"):
            return lambda *arguments, **options: self._view(getattr(self._values, name)(*arguments, **options))
        raise AttributeError(name)

    T = property(lambda self: self._view(self._values.T))
    data = property(lambda self: SimpleNamespace(ptr=self._values.ctypes.data))

    def __array__(self, *arguments, **options):
        raise TypeError("an array on the device does not turn into a NumPy array by itself")

    def __getitem__(self, key):
        return self._view(self._values[_on_host(key, strict=False)])

    def __setitem__(self, key, value):
        self._values[_on_host(key, strict=False)] = _on_host(value)

    def __dlpack_device__(self):
        return 2, 0  # CUDA, and the first GPU

    def __dlpack__(self, stream=None):
        return self  # in place of a capsule

    def fill(self, value):
        self._values.fill(value)

    def get(self):
        return self._values.copy()

    def set(self, values, stream=None):
        assert values.dtype == self.dtype and values.shape == self.shape
        self._values[...] = values


_BINARY = "add sub mul truediv floordiv mod and or xor lshift rshift"
_FUNCTIONS = """sort concatenate stack count_nonzero flatnonzero isnan isfinite rint floor sqrt abs sign clip where
    bitwise_and arange fmin fmax roll repeat cumsum bincount searchsorted zeros_like full_like"""
for _name in f"{_BINARY} r{_BINARY.replace(' ', ' r')} lt le gt ge eq ne abs neg invert".split():
    setattr(ndarray, f"__{_name}__", _lifted(getattr(np.ndarray, f"__{_name}__")))
for _name in ("len", "int", "bool"):
    setattr(ndarray, f"__{_name}__", lambda self, name=_name: getattr(self._values, f"__{name}__")())
for _name in _FUNCTIONS.split():
    globals()[_name] = _lifted(getattr(np, _name))
add, minimum, maximum = map(_scattering, (np.add, np.minimum, np.maximum))


def empty(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    pointer = getattr(_state, "allocator", _malloc)(size)
    return ndarray(np.frombuffer((ctypes.c_char * size).from_address(pointer.ptr), dtype).reshape(shape), pointer)


def full(shape, value, dtype):
    array = empty(shape, dtype)
    array._values[...] = value
    return array


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def asarray(values):
    return values if isinstance(values, ndarray) else full(values.shape, values, values.dtype)


def from_dlpack(array):
    assert array.__dlpack_device__() == (2, 0)
    return array.__dlpack__(stream=1)  # the protocol's number for the default stream


def ascontiguousarray(array):
    return array if array.flags.c_contiguous else _adopt(array._values)


def argsort(keys):
    scratch = empty(3 * len(keys), np.uint64)  # as the real one takes
    order = _adopt(np.argsort(keys._values, kind="stable"))
    del scratch
    return order


class RawModule:
    def __init__(self, code, options):
        entries = "".join(
            f'extern "C" int launch_{name}(unsigned blocks, unsigned threads, void** values, int* sizes, int count)'
            f"{{ return emulator::launch({name}, blocks, threads, values, sizes, count); }}\n"
            for name in re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(", code)
        )
        text = HEADER.read_text() + code + entries
        library = BUILT / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.so"
        if not library.exists():
            BUILT.mkdir(mode=0o700, exist_ok=True)
            draft = library.with_suffix(f".{os.getpid()}")
            flags = "-std=c++17 -O2 -march=native -shared -fPIC -fno-strict-aliasing -ffp-contract=off -fno-gnu-unique"
            subprocess.run(["g++", *flags.split(), "-x", "c++", "-", "-o", draft], input=text.encode(), check=True)
            draft.replace(library)
        self._library = ctypes.CDLL(str(library))

    def get_function(self, name):
        def launch(grid, block, arguments):
            values = [np.array(a.data.ptr if isinstance(a, ndarray) else a) for a in _on_device(arguments)]
            addresses = np.array([value.ctypes.data for value in values], np.uint64)
            sizes = np.array([value.nbytes for value in values], np.int32)
            with _launching:
                wrong = getattr(self._library, f"launch_{name}")(
                    *grid, *block, addresses.ctypes, sizes.ctypes, len(values)
                )
            assert not wrong, f"argument {wrong} of {name} has the wrong size"

        return launch


def _on_device(arguments):
    assert all(isinstance(argument, ndarray | np.generic) for argument in arguments)
    return arguments


class _Scope:
    """A stream or a device. All work is done by the time its call returns."""

    ptr, pci_bus_id = 0, "emulated"
    done = False  # so that the engine waits wherever it might have to

    def __init__(self, *arguments, **options):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False

    def synchronize(self):
        pass


class _Event(_Scope):
    def record(self, stream):
        self.time = time.perf_counter()


_pool = SimpleNamespace(malloc=_malloc, free_bytes=lambda: 0, total_bytes=lambda: 0, set_limit=lambda size: None)


def get_default_memory_pool():
    return _pool


cuda = SimpleNamespace(
    Device=_Scope,
    Stream=_Scope,
    Event=_Event,
    Memory=Memory,
    MemoryPointer=MemoryPointer,
    MemoryPool=get_default_memory_pool,
    UnownedMemory=lambda ptr, size, owner, device: SimpleNamespace(ptr=ptr, owner=owner),
    alloc_pinned_memory=bytearray,
    get_allocator=lambda: _malloc,
    using_allocator=_using_allocator,
    get_current_stream=_Scope,
    get_elapsed_time=lambda start, end: 1000 * (end.time - start.time),
    nvtx=SimpleNamespace(RangePush=lambda name: None, RangePop=lambda: None),
    driver=SimpleNamespace(CUDADriverError=type("CUDADriverError", (RuntimeError,), {})),
    runtime=SimpleNamespace(
        CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {}),
        getDevice=lambda: 0,
        setDevice=lambda number: None,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda number: {"name": b"emulated GPU", "uuid": b"emulated"},
        memGetInfo=lambda: (4 << 30, 4 << 30),
        memcpyDefault=4,
        memcpyAsync=lambda target, source, size, kind, stream: ctypes.memmove(target, source, size),
    ),
)
