"""Divides this machine among workers: the GPU, pool, cores and memory of each. It starts nothing."""

from dataclasses import dataclass

from .. import text
from ..errors import RequestError
from ..machine import devices, host
from ..machine.devices import Gpu
from ..spec.settings import Settings

GPU_PACKAGES = ("cupy", "dask_cuda", "rmm")
CONTEXT_BYTES = 600_000_000  # of GPU memory that CUDA takes for itself
SMALLEST_ROOM = 100_000_000  # the least free GPU memory in which a worker can have a pool
USEFUL_ROOM = 1_000_000_000  # a GPU with less would take tiles that any other GPU could finish sooner
POOL_ALIGNMENT = 256
GPU_BYTES_PER_TILE, HOST_BYTES_PER_TILE = 500_000_000, 1_500_000_000  # tiles wait if the pool is short
CPU_BYTES_PER_TILE = 4_000_000_000
FEW_GPU_TILES, MAX_GPU_TILES = 8, 16  # one for each core, within these; 16 nearly fill an H100


@dataclass(frozen=True)
class Share:
    """What one worker gets."""

    cores: int
    memory: int
    tiles_in_flight: int
    gpu: Gpu | None = None
    pool: int = 0
    pinned_to: frozenset[int] = frozenset()  # the cores that it may run on; empty means all

    def describe(self) -> str:
        pool = f"a pool of {text.size(self.pool)}, " if self.gpu else ""
        place = f" on its socket ({_ranges(self.pinned_to)})" if self.pinned_to else ""
        return (
            f"{pool}{text.counted(self.cores, 'core')}{place}, {text.size(self.memory)} of host memory, "
            f"{text.counted(self.tiles_in_flight, 'tile')} in flight"
        )


@dataclass(frozen=True)
class WorkerSpec:
    """The workers to start on this machine, whether for a new cluster or to join a running one."""

    engine: str
    reason: str
    shares: tuple[Share, ...]
    left_out: tuple[tuple[Gpu, str], ...] = ()  # each with the reason

    @classmethod
    def of(cls, settings: Settings) -> "WorkerSpec":
        engine, reason = devices.choose(settings.device, GPU_PACKAGES)
        return (
            cls(engine, reason, _cpu_shares(settings))
            if engine == "cpu"
            else cls.on(devices.machine().gpus, settings, reason)
        )

    @classmethod
    def on(cls, gpus: tuple[Gpu, ...], settings: Settings, reason: str = "as asked") -> "WorkerSpec":
        """A worker for each of these GPUs that has room for one, or for the first `settings.workers` of those."""
        _check_distinct(gpus)
        wanted = settings.workers or 1
        if wanted > len(gpus):
            raise RequestError(
                f"{wanted} workers need as many GPUs, and this machine has {len(gpus)}. "
                "To share a GPU, join a second one with `lidar-dask worker --vram-limit SIZE`."
            )
        roomy = sum(_room(gpu) >= USEFUL_ROOM for gpu in gpus)
        least = settings.vram_limit or (USEFUL_ROOM if roomy >= wanted else SMALLEST_ROOM)
        chosen, left_out = [], []
        for gpu in gpus:
            if not gpu.fault and _room(gpu) >= least:
                chosen.append(gpu)
            else:
                left_out.append((gpu, gpu.fault or f"Only {text.size(_room(gpu))} of GPU memory is free"))
            if len(chosen) == settings.workers:
                break
        if len(chosen) < wanted:
            raise RequestError(
                f"{_explained(left_out)}. Close what holds the memory, or lower `vram_limit`, "
                "here or on the worker that shares the GPU."
            )
        return cls("gpu", reason, _gpu_shares(chosen, settings), tuple(left_out))

    def describe(self) -> str:
        workers = text.counted(len(self.shares), "worker")
        if self.engine == "cpu":
            return f"CPU engine, {workers} on {text.counted(host.cores(), 'core')}: {self.reason}"
        names = " and ".join(dict.fromkeys(share.gpu.name for share in self.shares if share.gpu))
        pools = sorted(share.pool for share in self.shares)
        least, most = text.size(pools[0]), text.size(pools[-1])
        sizes = f"a pool of {least}" if least == most else f"pools of {least} to {most}"
        others = f". Left out: {_explained(list(self.left_out))}" if self.left_out else ""
        return f"GPU engine, {workers} on {names}, with {sizes}{others}"


def _cpu_shares(settings: Settings) -> tuple[Share, ...]:
    count = settings.workers or 1
    cores, memory = max(1, host.cores() // count), host.memory() // count
    tiles = min(2 if cores < 8 else 3, memory // CPU_BYTES_PER_TILE)
    return (Share(cores, memory, settings.tiles_in_flight or max(1, tiles)),) * count


def _gpu_shares(gpus: list[Gpu], settings: Settings) -> tuple[Share, ...]:
    cores, memory = max(1, host.cores() // len(gpus)), host.memory() // len(gpus)
    useful = min(MAX_GPU_TILES, max(FEW_GPU_TILES, cores), memory // HOST_BYTES_PER_TILE)

    def share(gpu: Gpu) -> Share:
        pool = (settings.vram_limit or int(_room(gpu) * devices.FREE_SHARE)) // POOL_ALIGNMENT * POOL_ALIGNMENT
        tiles = settings.tiles_in_flight or max(1, min(useful, max(2, pool // GPU_BYTES_PER_TILE)))
        return Share(cores, memory, tiles, gpu, pool, _socket_of(gpu, gpus, cores))

    return tuple(map(share, gpus))


def _socket_of(gpu: Gpu, gpus: list[Gpu], cores_each: int) -> frozenset[int]:
    """The allowed cores near a GPU, or an empty set if they are too few for all the workers on that socket."""
    allowed = host.allowed_cores()
    near = gpu.near_cores & allowed
    sharers = sum(bool(other.near_cores & near) for other in gpus)
    return near if near != allowed and len(near) >= sharers * cores_each else frozenset()


def _room(gpu: Gpu) -> int:
    return max(0, gpu.free - CONTEXT_BYTES)


def _check_distinct(gpus: tuple[Gpu, ...]) -> None:
    for place, gpu in enumerate(gpus):
        if gpu.label in (other.label for other in gpus[:place]):
            raise RequestError(f"CUDA_VISIBLE_DEVICES names {gpu} twice. Remove the entry that is repeated.")


def _explained(left_out: list[tuple[Gpu, str]]) -> str:
    return "; ".join(f"{gpu}: {reason}" for gpu, reason in left_out)


def _ranges(numbers: frozenset[int]) -> str:
    """Formats numbers as ranges, such as 0-15,32-47."""
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    return ",".join(
        f"{first}-{last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True)
    )
