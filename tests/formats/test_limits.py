"""Absurd and mutated files are refused cleanly, under a cap on memory and time."""

import os
import resource
import struct
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest

from lidar_dask.bench.octree import write_copc
from lidar_dask.compute.executor import Executor
from lidar_dask.errors import TileError
from lidar_dask.formats.provenance import read_existing
from lidar_dask.formats.source import read_source
from lidar_dask.machine.metrics import Meter
from lidar_dask.products.features import Features
from lidar_dask.spec.settings import Settings
from lidar_dask.tiles import pipeline
from lidar_dask.tiles.task import TileTask

from ..clouds import make_las, street, write_las
from ..lasfiles import Raw, patch

SPARE_MEMORY, CPU_SECONDS = 1 << 30, 60


def enrich(path, format="laz"):
    executor = Executor(Settings.of({"device": "cpu", "features": "normal_z"}))
    fields = [["x", "float64"]] if format == "parquet" else []
    pipeline.enrich(
        executor,
        Meter(),
        TileTask(str(path), "a", f"{path}.out", format, {}, Features(executor.settings).output, fields=fields),
        [],
    )


def capped(function, *arguments):
    """In a process that can take only so much more memory and time once it is warm."""
    code = f"from tests.formats.test_limits import *; {function.__name__}(*sys.argv[1:])"
    environment = {
        **os.environ,
        "LIDAR_DASK_THREADS": "2",
        "MALLOC_ARENA_MAX": "2",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def cap(folder):
    enrich(write_las(folder / "warm.laz", street(100)[0], crs=2154))
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(os.times()[:2])) + CPU_SECONDS,) * 2)


def refuse_absurd_claims(folder):
    folder = Path(folder)
    cap(folder)
    for name, point_format in (("a.las", 6), ("a.laz", 6), ("b.laz", 1)):
        raw = Raw(path := write_las(folder / name, street(300)[0], point_format=point_format))
        count = (247, "<Q") if point_format == 6 else (107, "<I")
        claims = [
            [(*count, 2_000_000_000)],
            [(*count, 2**32 - 1)],
            [(96, "<I", 2**32 - 1)],
            [(105, "<H", 65535)],
            [(131, "<d", np.nan)],
        ]
        claims += [[(235, "<QI", raw.start, 2**32 - 1)]] if point_format == 6 else []
        if name != "a.las":
            (table,) = struct.unpack_from("<q", raw.data, raw.start)
            chunk_size = raw.data.index(raw.payloads(b"laszip encoded", 22204)[0]) + 12
            claims += [
                [(table + 4, "<I", 2**32 - 1)],
                [(raw.start, "<q", 2**62)],
                [(chunk_size, "<I", 2**31), (*count, 2_000_000_000)],
            ]
        if name == "a.laz":
            claims += [[(raw.start + 8 + 30 + 4, "<I", 2**32 - 1)], [(raw.start + 8 + 30, "<I", 2**32 - 1)]]
        for claim in claims:
            path.write_bytes(raw.data)
            for change in claim:
                patch(path, *change)
            with pytest.raises(TileError, match="damaged"):
                read_source(str(path))
            sys.stdout.write("refused\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")
@pytest.mark.slow
def test_absurd_claims(tmp_path):
    assert capped(refuse_absurd_claims, tmp_path).count("refused") == 25


def mutate(folder, kind):
    folder = Path(folder)
    cap(folder)
    rng, path = np.random.default_rng(len(kind)), folder / ("a.las" if kind == "las" else "a.laz")
    extra = [
        laspy.ExtraBytesParams("one", "u2"),
        laspy.ExtraBytesParams("three", "3i1", scales=[1, 2, 3], offsets=[0, 0, 0]),
    ]
    las = make_las(*street(200), point_format=3 if kind in ("las", "legacy") else 7, crs=2154, extra=extra)
    write_copc(las, path, 40) if kind == "copc" else las.write(path)
    if kind == "our output":
        enrich(path)
        os.replace(f"{path}.out", path)
    raw = Raw(path)
    structure = [np.arange(375), np.arange(raw.start + 120), np.arange(len(raw.data) - 600, len(raw.data))]
    for trial in range(400):
        data = np.frombuffer(raw.data, np.uint8).copy()
        for at in rng.choice(structure[trial % 3], rng.integers(1, 4)):
            data[at : at + rng.choice([1, 1, 4])] = rng.choice([0, 255, rng.integers(256)])
        path.write_bytes(data[: rng.integers(len(data))] if trial % 20 == 0 else data)
        read_existing(str(path))
        try:
            enrich(path, ("laz", "laz", "las", "parquet")[trial % 4])
        except TileError:
            sys.stdout.write("refused\n")
        else:
            if trial % 4 < 3:
                assert read_source(f"{path}.out").header.count == read_source(str(path)).header.count
            sys.stdout.write("done\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")
@pytest.mark.parametrize("kind", ["las", "copc", "legacy", "layered", "our output"])
@pytest.mark.slow
def test_mutated_files_give_an_output_or_a_tile_error(tmp_path, kind):
    outcomes = capped(mutate, tmp_path, kind).split()
    assert len(outcomes) == 400 and min(outcomes.count("done"), outcomes.count("refused")) > 20
