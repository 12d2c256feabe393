"""Benchmarks from file to file, through a real cluster."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import laspy
import psutil
import pynvml

from .. import text
from ..cluster.launch import Client, start_cluster
from ..jobs.job import Job
from ..jobs.submit import submit
from ..machine import devices, host
from ..machine.metrics import STAGES, Meter, covered
from ..reporting.records import TileRecord
from . import peers
from .common import Bench, check_succeeded, isolated, line, timed
from .octree import write_copc
from .tiles import build_block, converted, first_points

KERNELS, TRANSFERS = ("decode", "index", "features", "encode"), ("upload", "download")
FEW_CORES = 4
WARMING_TILES = 16  # as many as a worker has in flight
SMALL_CARD = "7GB"
# The input's point format (None for the samples' own) and suffix, and the output's format.
CONVERSIONS = {
    "point format 1": (1, "laz", "laz"),
    "point format 3": (3, "laz", "laz"),
    "LAS to LAZ": (None, "las", "laz"),
    "LAZ to LAS": (None, "laz", "las"),
    "LAZ to Parquet": (None, "laz", "parquet"),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    core_seconds: float
    busy: float | None  # by NVML
    tiles: list[dict[str, Any]]
    spans: list[tuple[str, float, float]]

    @property
    def rate(self) -> float:
        return sum(tile["points"] for tile in self.tiles) / self.seconds

    def summary(self) -> str:
        written = sum(tile["output_bytes"] for tile in self.tiles)
        busy = "" if self.busy is None else f", GPU {self.busy:.0%} busy"
        return (
            f"{text.points(self.rate)} points/s, {text.size(written)} at {written / self.seconds / 1e9:.1f} GB/s{busy}"
        )

    def stages(self) -> str:
        means = {stage: statistics.mean(tile["seconds"][stage] for tile in self.tiles) for stage in STAGES}
        return "      a tile, ms: " + ", ".join(f"{stage} {1000 * mean:.0f}" for stage, mean in means.items() if mean)

    def during(self, *stages: str) -> float:
        """The share of the time in which some tile was in one of these stages."""
        return covered([span[1:] for span in self.spans if span[0] in stages]) / self.seconds


def _core_seconds() -> float:
    return sum(
        sum(process.cpu_times()[:2]) for process in (psutil.Process(), *psutil.Process().children(recursive=True))
    )


@contextmanager
def _utilisation(engine: str) -> Iterator[list[int]]:
    samples: list[int] = []
    stop = threading.Event()

    def sample() -> None:
        handle = pynvml.nvmlDeviceGetHandleByUUID(devices.machine().gpus[0].uuid)
        while not stop.wait(0.02):
            samples.append(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)

    if engine == "gpu":
        threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        stop.set()


@contextmanager
def _recorded_spans() -> Iterator[list[tuple[str, float, float]]]:
    """Every stage of every task, with its start and end. A report keeps only their sums."""
    spans = []

    def add_cost(record: TileRecord, meter: Meter, real: Any = TileRecord.add_cost) -> None:
        spans.extend(meter.spans)
        real(record, meter)

    with patch.object(TileRecord, "add_cost", add_cost):
        yield spans


def run_job(
    bench: Bench,
    client: Client,
    paths: list[Path],
    where: Path | str | None = None,
    start: Callable[..., Job] = submit,
    **options: Any,
) -> Run:
    """From before the first header is read until the report is written."""
    with tempfile.TemporaryDirectory(dir=where or bench.folder) as output:
        with _utilisation(bench.engine) as samples, _recorded_spans() as spans:
            cores, began = _core_seconds(), time.perf_counter()
            report = start(paths, output, client=client, device=bench.engine, **options).wait()
            seconds, cores = time.perf_counter() - began, _core_seconds() - cores
        check_succeeded(report)
        host.parallel(os.unlink, report.outputs)  # one core would take as long over that as the job did
        return Run(seconds, cores, statistics.mean(samples) / 100 if samples else None, report.tiles, spans)


def _median_run(bench: Bench, client: Client, paths: list[Path], **options: Any) -> Run:
    repeats = 3 if bench.engine == "gpu" else 1
    return sorted((run_job(bench, client, paths, **options) for _ in range(repeats)), key=lambda run: run.seconds)[
        repeats // 2
    ]


@contextmanager
def block_of(bench: Bench, path: Path, side: int, where: str | None = None) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory(dir=where or bench.folder) as folder:
        yield build_block(path, bench.tile.size, (side, side), Path(folder, "block"))


@contextmanager
def _warm_cluster(bench: Bench, paths: list[Path], **options: Any) -> Iterator[Client]:
    with start_cluster(device=bench.engine, dashboard_address="127.0.0.1:0", **options) as client:
        run_job(bench, client, paths[: WARMING_TILES if bench.engine == "gpu" else 1], **options)
        yield client


def speed(bench: Bench) -> Iterator[str]:
    """LAZ to LAZ (standard, k = 20, halos on, warm cluster; GPU: median of 3)"""
    with block_of(bench, bench.tile.path, bench.block) as paths:
        with _warm_cluster(bench, paths) as client:
            block = _median_run(bench, client, paths)
            yield from _block_in_detail(block)
            cases: dict[str, tuple[list[Path], dict[str, Any]]] = {"one tile alone": (paths[:1], {})}
            if bench.engine == "gpu":
                cases["one tile, limit 2GB"] = paths[:1], {"vram_limit": "2GB"}
                cases["block, compact precision"] = paths, {"precision": "compact"}
                cases["block, one feature"] = paths, {"features": "planarity"}
                cases[f"block, job limited to {SMALL_CARD}"] = paths, {"vram_limit": SMALL_CARD}
            for name, (own, options) in cases.items():
                yield from with_peak(name, _median_run(bench, client, own, **options))
        if bench.engine == "gpu":
            with _warm_cluster(bench, paths[:2], vram_limit=SMALL_CARD) as client:
                run = _median_run(bench, client, paths, vram_limit=SMALL_CARD)
            yield from with_peak(f"block, worker limited to {SMALL_CARD}", run)
    if bench.peers and peers.installed("pgeof"):
        seconds = isolated(peers.laspy_and_pgeof, bench.tile.path, bench.folder / "peer.laz")
        (bench.folder / "peer.laz").unlink()
        rate = bench.tile.count / seconds
        yield line(
            "laspy + pgeof, one tile",
            seconds,
            f"{text.points(rate)} points/s; the block is {block.rate / rate:.1f} times as fast",
        )


def _block_in_detail(block: Run) -> Iterator[str]:
    yield line(f"block of {len(block.tiles)} tiles", block.seconds, block.summary())
    yield block.stages()
    yield f"      {block.core_seconds / len(block.tiles):.2f} host core-seconds a tile"
    if block.busy is not None:
        kernels, with_transfers = block.during(*KERNELS), block.during(*KERNELS, *TRANSFERS)
        with_disk = block.during(*STAGES)
        yield (
            f"      of the time: kernels {kernels:.0%}, transfers alone {with_transfers - kernels:.0%}, "
            f"files alone {with_disk - with_transfers:.0%}, planning and scheduling {1 - with_disk:.0%}"
        )


def with_peak(name: str, run: Run) -> Iterator[str]:
    peak = "" if run.busy is None else f", peak {text.size(max(tile['peak_bytes'] for tile in run.tiles))}"
    yield line(name, run.seconds, run.summary() + peak)
    yield run.stages()


def _with_count(name: str, run: Run) -> Iterator[str]:
    return with_peak(f"{name}, {text.counted(len(run.tiles), 'tile')}", run)


def _conversions(bench: Bench, client: Client) -> Iterator[str]:
    for name, (point_format, suffix, format) in CONVERSIONS.items():
        with block_of(bench, converted(bench.tile, point_format, suffix), bench.block) as paths:
            if bench.engine == "gpu":  # its kernels are compiled on first use
                run_job(bench, client, [first_points(paths[0], bench.folder)], format=format)
            yield from _with_count(name, run_job(bench, client, paths, format=format))


def _whole_command(bench: Bench, name: str, paths: list[Path], environment: dict[str, str]) -> str:
    command = [sys.executable, "-m", "lidar_dask", "submit", *map(str, paths), "--device", bench.engine, "-o"]
    with tempfile.TemporaryDirectory(dir=bench.folder) as output:
        run = partial(subprocess.run, [*command, output], check=True, capture_output=True)
        seconds = timed(partial(run, env=os.environ | environment))
    return line(f"{name}: the whole command, {text.counted(len(paths), 'tile')}", seconds)


def variants(bench: Bench) -> Iterator[str]:
    """The same job in other conditions (one run each)"""
    octree = bench.folder / "tile.copc.laz"
    write_copc(laspy.convert(laspy.read(bench.tile.path), point_format_id=6), octree)
    with ExitStack() as cluster:
        with block_of(bench, octree, bench.block) as paths:
            client = cluster.enter_context(_warm_cluster(bench, paths))
            yield from _with_count("COPC", run_job(bench, client, paths))
        yield from _conversions(bench, client)
    with block_of(bench, bench.tile.path, bench.block) as paths:
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[:FEW_CORES])
        try:
            yield from isolated(_few_cores, bench, paths)
        finally:
            os.sched_setaffinity(0, allowed)
        if bench.disk:
            with _warm_cluster(bench, paths[:1]) as client:
                yield from _with_count("outputs on the disk", run_job(bench, client, paths, bench.disk))
        yield _whole_command(bench, "cold start", paths[:1], {})
        yield _whole_command(bench, "cold start", paths, {})
        with tempfile.TemporaryDirectory() as cache:
            no_caches = {"CUPY_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
            yield _whole_command(bench, "first start, compiling", paths, no_caches)


def _few_cores(bench: Bench, paths: list[Path]) -> list[str]:
    with _warm_cluster(bench, paths) as client:
        run = run_job(bench, client, paths)
    return [line(f"{len(os.sched_getaffinity(0))} cores, {len(paths)} tiles", run.seconds, run.summary()), run.stages()]
