"""Runs the command line in processes of its own, as users do."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from .clouds import street, write_las
from .lasfiles import AT_BOUNDS, patch

COMMAND = [sys.executable, "-m", "lidar_dask"]


def cli(*arguments, prefix=(), **options):
    result = subprocess.run(
        [*prefix, *COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    result.text = result.stdout + result.stderr
    assert "Traceback" not in result.text, result.text
    return result


@contextmanager
def started(*arguments, log, prefix=(), **options):
    """In its own process group, which is gone afterwards."""
    with open(log, "w") as file:
        process = subprocess.Popen(
            [*prefix, *COMMAND, *map(str, arguments)],
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
    process.output = Path(log).read_text
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def until(condition, seconds=120, process=None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process is None or process.poll() is None or condition(), process.output()
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def group_of(process):
    """The live processes of its group."""
    members = []
    for other in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getpgid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                members.append(other)
    return members


def row_of_tiles(folder, count=6, points=3000):
    return [
        write_las(folder / f"t{i:02}.laz", street(points, seed=i)[0] + np.array([3000 * i, 0, 0]), seed=i)
        for i in range(count)
    ]


def without_bounds(tiles):
    """Their headers no longer say where they lie, so a job has to locate them before all else."""
    return [patch(tile, AT_BOUNDS, "<6d", *[0] * 6) for tile in tiles]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.laz")}


def logged(folder, *names):
    """The whole lines of a folder's log: all, or those of some events."""
    path = folder / "_log.jsonl"
    entries = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [entry for entry in entries if not names or entry["event"] in names]


def meddling(folder, code):
    """An environment in which `code` runs in a worker before each task, with `task` and `name` set."""
    folder.mkdir(exist_ok=True)
    (folder / "meddle.py").write_text(
        f"""
import os, pathlib, signal, time
from lidar_dask.parts import pipeline as parts
from lidar_dask.tiles import pipeline
here = pathlib.Path({str(folder)!r})

def meddle(module, task):
    real = getattr(module, task)
    def meddled(executor, meter, what, *rest):
        name = os.path.basename(getattr(what, "path", what))
        exec({code!r}, globals(), {{"task": task, "name": name}})
        return real(executor, meter, what, *rest)
    setattr(module, task, meddled)

for task in ("locate", "cut_strips", "enrich"):
    meddle(pipeline, task)
for task in ("compute_part", "join_parts"):
    meddle(parts, task)
"""
    )
    # Python imports sitecustomize at start-up, so this reaches workers without a hook in the product.
    (folder / "sitecustomize.py").write_text(
        "import sys\nif '--multiprocessing-fork' in sys.orig_argv: import meddle\n"
    )
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


SLOWLY = "time.sleep(0.5 * (task == 'enrich'))"


@contextmanager
def serving(folder, *arguments, **options):
    file = folder / "cluster.json"
    with started(
        "cluster",
        "--cluster",
        file,
        "--dashboard-address",
        "127.0.0.1:0",
        *arguments,
        log=folder / "cluster.log",
        **options,
    ) as process:
        until(lambda: file.exists() and "ssh -N -L" in process.output(), process=process)
        process.file = file
        yield process
