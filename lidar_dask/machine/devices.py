"""Which GPUs this process may use, found without opening a CUDA context."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
import pynvml

from ..errors import RequestError
from . import host

FREE_SHARE = 0.85  # of a GPU's free memory, when no limit is given
INSTALL = 'in the project\'s folder, run: pip install ".[cuda{}-slim]"'
UNNAMED = "NVIDIA GPU"
SLICE_LABEL_LENGTH = len("MIG-12345678")
CORES_PER_WORD = 64  # in NVML's mask of cores

Handle = Any  # NVML's, of a card or of a MIG slice


@dataclass(frozen=True)
class Gpu:
    """A whole card, or one MIG slice of it."""

    name: str
    uuid: str
    free: int
    total: int
    label: str = "GPU 0"  # by which to find it in `nvidia-smi -L`
    near_cores: frozenset[int] = frozenset()  # those of its socket, if the driver tells
    fault: str = ""  # why it cannot be used

    def __str__(self) -> str:
        return f"{self.label} ({self.name})"


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...] = ()  # in the order of CUDA_VISIBLE_DEVICES
    driver: str = ""
    cuda: int = 0  # the newest major version that the driver runs
    absence: str = ""  # why there is no GPU

    @property
    def install_hint(self) -> str:
        return INSTALL.format(13 if self.cuda >= 13 else 12)


def machine() -> Machine:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return Machine(absence=f"no NVIDIA driver is loaded ({error})")
    try:
        count = pynvml.nvmlDeviceGetCount()
        driver, cuda = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    except (pynvml.NVMLError, UnicodeDecodeError) as error:
        return Machine(absence=f"NVIDIA's driver does not answer ({error})")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus: list[Gpu] = []
    for entry in map(str, range(count)) if visible is None else visible.replace(" ", "").split(","):
        if not (named := _named_by(entry, count)):
            break  # as CUDA does at the first entry that names no GPU
        gpus += named
    absence = "" if gpus else f"CUDA_VISIBLE_DEVICES={visible} shows no GPU" if count else "the driver sees no GPU"
    return Machine(tuple(gpus), driver, cuda, absence)


def _named_by(entry: str, count: int) -> list[Gpu]:
    """An entry of CUDA_VISIBLE_DEVICES is a number, a UUID, or enough of a UUID's start to tell it from the others."""
    if entry.isascii() and entry.isdigit():
        return _gpus_of_card(int(entry)) if int(entry) < count else []
    if not entry.startswith(("GPU-", "MIG-")):
        return []
    with suppress(pynvml.NVMLError, UnicodeError):
        handle = pynvml.nvmlDeviceGetHandleByUUID(entry)
        if entry.startswith("GPU-"):
            return _gpus_of_card(pynvml.nvmlDeviceGetIndex(handle))
        return [_read_slice(handle, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle))]
    matches = [gpu for number in range(count) for gpu in _gpus_of_card(number) if gpu.uuid.startswith(entry)]
    return matches if len(matches) == 1 else []


def _gpus_of_card(number: int) -> list[Gpu]:
    """The card itself or, under MIG, those of its slices that we may see."""
    label, name = f"GPU {number}", UNNAMED
    try:
        card = pynvml.nvmlDeviceGetHandleByIndex(number)
        name = _name(card)
        if not _is_sliced(card):
            return [_read(card, card, label)]
        if slices := [_read_slice(handle, card) for handle in _slices(card)]:
            return slices
        fault = "MIG is on, and it has no slice that this process may use"
    except (pynvml.NVMLError, UnicodeDecodeError) as error:
        fault = f"the driver does not report on it ({error})"
    return [Gpu(name, "", 0, 0, label, fault=fault)]


def _is_sliced(card: Handle) -> bool:
    try:
        return pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    except pynvml.NVMLError:  # most cards have no MIG
        return False


def _slices(card: Handle) -> Iterator[Handle]:
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):  # empty, or somebody else's
            yield pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, place)


def _read_slice(handle: Handle, card: Handle) -> Gpu:
    return _read(handle, card, pynvml.nvmlDeviceGetUUID(handle)[:SLICE_LABEL_LENGTH])


def _read(handle: Handle, card: Handle, label: str) -> Gpu:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        free, total = memory.free, memory.total
    except pynvml.NVMLError_NotSupported:  # it shares the host's memory, as in a DGX Spark, and may have half
        total = host.memory() // 2
        free = min(total, psutil.virtual_memory().available // 2)
    return Gpu(_name(handle), pynvml.nvmlDeviceGetUUID(handle), free, total, label, _near_cores(card))


def _name(handle: Handle) -> str:
    try:
        return pynvml.nvmlDeviceGetName(handle)
    except (pynvml.NVMLError, UnicodeDecodeError):  # under WSL2, driver 555 gives junk
        return UNNAMED


def _near_cores(card: Handle) -> frozenset[int]:
    try:
        words = pynvml.nvmlDeviceGetCpuAffinity(card, -(-(os.cpu_count() or 1) // CORES_PER_WORD))
    except pynvml.NVMLError:  # as under WSL2
        return frozenset()
    return frozenset(
        place * CORES_PER_WORD + bit
        for place, word in enumerate(words)
        for bit in range(CORES_PER_WORD)
        if word >> bit & 1
    )


def choose(device: str, packages: tuple[str, ...] = ("cupy",)) -> tuple[str, str]:
    """The engine for a `device` option, and why."""
    if device == "cpu":
        return "cpu", "as asked"
    found = machine()
    sound = [gpu for gpu in found.gpus if not gpu.fault]
    obstacle = "" if sound else found.absence or "; ".join(f"{gpu}: {gpu.fault}" for gpu in found.gpus)
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if sound and missing:
        obstacle = f"{sound[0].name} is here, but not {' or '.join(missing)}; {found.install_hint}"
    if not obstacle:
        return "gpu", "as asked" if device == "gpu" else "a GPU is here"
    if device == "gpu":
        raise RequestError(f"The GPU cannot be used: {obstacle}. See `lidar-dask doctor`, or give `device='cpu'`.")
    return "cpu", obstacle
