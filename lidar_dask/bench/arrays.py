"""Benchmarks of points in memory."""

import importlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from .. import text
from ..compute.computer import FeatureComputer, compute_features
from . import peers
from .common import Bench, isolated, line, median_time, timed

ON_DEVICE: dict[str, dict[str, Any]] = {
    "standard, k = 20": {},
    "standard, k = 10": {"k": 10},
    "standard, k = 50": {"k": 50},
    "standard, k = 10,20,50": {"k": [10, 20, 50]},
    "standard, k = 100": {"k": 100},
    "standard, k = auto": {"k": "auto"},
    "standard, radius 1 m": {"radius": 1},
    "full, k = 20": {"features": "full"},
    "num_points_2m": {"features": "num_points_2m"},
}
NORMALS_POINTS = 10_000_000


def speed(bench: Bench) -> Iterator[str]:
    """Arrays (GPU: median of 5 after a warm-up. CPU: one run after a warm-up on 2,000 points)"""
    gpu = None
    if bench.engine == "gpu":
        gpu, lines = isolated(_on_gpu, bench)
        yield from lines
    pairs = [("ours", "pgeof", "k = 20"), ("ours, radius", "jakteristics", "radius 1 m")]
    for ours, peer, what in pairs:
        present = bench.peers and peers.installed(peer)
        if not present and (ours != "ours" or gpu):
            continue
        seconds, peak = isolated(peers.on_arrays, ours, bench.tile.arrays)
        yield line(f"CPU engine, standard, {what}", seconds, f"peak {text.size(peak)}")
        if present:
            other, peak = isolated(peers.on_arrays, peer, bench.tile.arrays)
            against = f"; the GPU is {other / gpu:.0f} times" if gpu and ours == "ours" else ""
            yield line(
                f"{peer}, {what}",
                other,
                f"peak {text.size(peak)}; the CPU engine is {other / seconds:.1f} times as fast{against}",
            )
    if not gpu or (bench.peers and peers.installed("pgeof")):
        yield line("CPU engine, num_points_2m", isolated(peers.on_arrays, "ours, count", bench.tile.arrays)[0])


def _load(bench: Bench) -> tuple[Any, np.ndarray, np.ndarray]:
    import cupy as cp

    stored = np.load(bench.tile.arrays)
    return cp, stored["xyz"], stored["classification"]


def _stages(computer: FeatureComputer) -> str:
    return ", ".join(f"{stage} {1000 * seconds:.1f}" for stage, seconds in computer.stats["seconds"].items() if seconds)


def _on_gpu(bench: Bench) -> tuple[float, list[str]]:
    cp, xyz, classes = _load(bench)
    on_device, classes = cp.asarray(xyz), cp.asarray(classes)
    cases = ON_DEVICE | (
        {"standard, k = 20, cuML's search": {"search": "cuml"}} if bench.peers and peers.installed("cuml") else {}
    )
    times, lines = [], []
    for name, options in cases.items():
        times.append(median_time(partial(compute_features, on_device, classification=classes, device="gpu", **options)))
        computer = FeatureComputer(device="gpu", **options)
        computer.compute(on_device, classification=classes)
        lines.append(line(f"GPU, CuPy in and out, {name}", times[-1], _stages(computer)))
    if peers.installed("torch") and (torch := importlib.import_module("torch")).cuda.is_available():
        seconds = median_time(partial(compute_features, torch.from_dlpack(on_device), same_kind=True, device="gpu"))
        lines.append(
            line("GPU, PyTorch in and out, standard, k = 20", seconds, f"{seconds / times[0] - 1:+.0%} on CuPy")
        )
    lines.append(
        line("GPU, NumPy in and out, standard, k = 20", median_time(partial(compute_features, xyz, device="gpu")))
    )
    some = np.asfortranarray(xyz[:NORMALS_POINTS])  # as laspy's xyz is
    seconds = median_time(partial(compute_features, some, k=10, features="normal_x,normal_y,normal_z", device="gpu"))
    return times[0], [*lines, line(f"GPU, NumPy in and out, normals of {text.points(len(some))}, k = 10", seconds)]


def memory(bench: Bench) -> Iterator[str]:
    """Memory limits and large clouds (standard, k = 20; median of 3)"""
    yield from isolated(_limited, bench)


def _limited(bench: Bench) -> list[str]:
    cp, xyz, _ = _load(bench)
    lines, whole = [], compute_features(xyz, device="gpu")
    for where, points, limits in (("NumPy", xyz, (None, "2GB", "256MB")), ("CuPy", cp.asarray(xyz), (None, "2GB"))):
        for limit in limits:
            computer = FeatureComputer(device="gpu", vram_limit=limit)
            run = partial(computer.compute, points)
            seconds = timed(run) if limit == "256MB" else median_time(run, 3)
            same = all(
                np.array_equal(cp.asnumpy(v).view(np.uint32), whole[name].view(np.uint32)) for name, v in run().items()
            )
            stats = computer.stats
            more = f"peak {text.size(stats['peak_bytes'])}, {stats['pieces']} pieces, {stats['batches']} batches"
            lines.append(
                line(f"{where} in and out, limit {limit}", seconds, f"{more}, {'identical' if same else 'DIFFERENT'}")
            )
    one = median_time(partial(compute_features, points, device="gpu"), 3)
    width, height = (math.ceil(side) for side in bench.tile.size)
    large = cp.concatenate([points + cp.asarray([i % 5 * width, i // 5 * height, 0]) for i in range(10)])
    ten = median_time(partial(compute_features, large, device="gpu"), 3)
    return [
        *lines,
        line(f"CuPy in and out, {text.points(len(large))} points", ten, f"{ten / one:.1f} times one tile's"),
    ]


def ablation(bench: Bench) -> Iterator[str]:
    """Ablation (standard, k = 20, NumPy in and out, chunks of 250,000; median of 5)"""
    yield from isolated(_ablated, bench)


def _ablated(bench: Bench) -> list[str]:
    from ..engines.gpu.device import device
    from ..engines.gpu.transfer import BufferPool

    cp, xyz, _ = _load(bench)

    def seconds(**options: Any) -> float:
        computer = FeatureComputer(device="gpu", **{"chunk_size": 250_000, "batch_size": 8, **options})
        return median_time(partial(computer.compute, xyz))

    everything = seconds()
    without = {"one stream, so no overlap": seconds(streams=1), "no batching": seconds(batch_size=1)}
    with patch.object(device(0), "buffers", BufferPool()), patch.object(cp.cuda, "alloc_pinned_memory", bytearray):
        without["pageable buffers"] = seconds()
    cp.cuda.set_allocator(None)
    without["no memory pool"] = seconds()
    return [
        line("everything on", everything),
        *(line(name, own, f"{own / everything - 1:+.0%}") for name, own in without.items()),
    ]
