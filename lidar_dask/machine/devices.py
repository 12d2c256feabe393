"""Which GPUs this process may use, found without opening a CUDA context."""

import importlib.util
import os
from dataclasses import dataclass

import pynvml

from ..errors import RequestError

FREE_SHARE = 0.85  # of a GPU's free memory, when no limit is given
INSTALL = 'in the project\'s folder, run: pip install ".[cuda{}-slim]"'


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    free: int
    total: int


@dataclass(frozen=True)
class Machine:
    gpus: tuple[Gpu, ...] = ()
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
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = pynvml.nvmlDeviceGetCount()
    gpus = []
    for name in map(str, range(count)) if visible is None else visible.replace(" ", "").split(","):
        try:
            handle = (
                pynvml.nvmlDeviceGetHandleByIndex(int(name))
                if name.isdigit()
                else pynvml.nvmlDeviceGetHandleByUUID(name)
            )
        except pynvml.NVMLError:
            break  # as CUDA does at the first entry that names no GPU
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        gpus.append(Gpu(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle), memory.free, memory.total))
    absence = "" if gpus else f"CUDA_VISIBLE_DEVICES={visible} shows no GPU" if count else "the driver sees no GPU"
    return Machine(
        tuple(gpus), pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000, absence
    )


def choose(device: str, packages: tuple[str, ...] = ("cupy",)) -> tuple[str, str]:
    """The engine for a `device` option, and why."""
    if device == "cpu":
        return "cpu", "as asked"
    found = machine()
    obstacle = found.absence
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if found.gpus and missing:
        obstacle = f"{found.gpus[0].name} is here, but not {' or '.join(missing)}; {found.install_hint}"
    if not obstacle:
        return "gpu", "as asked" if device == "gpu" else "a GPU is here"
    if device == "gpu":
        raise RequestError(f"The GPU cannot be used: {obstacle}. See `lidar-dask doctor`, or choose the device cpu.")
    return "cpu", obstacle
