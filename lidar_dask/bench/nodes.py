"""A cluster of several nodes, all on this machine, started as a user would start them."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from ..cluster.launch import Client, connect
from ..errors import ClusterError

POLL_SECONDS = 0.2


@contextmanager
def nodes(folder: str | Path, count: int, workers_each: int, *options: str) -> Iterator[tuple[Client, psutil.Process]]:
    """A `lidar-dask cluster`, and a `lidar-dask worker` for each further node. Yields the scheduler's process too."""
    file, processes = Path(folder, "cluster.json"), []
    arguments = [*options, "--workers", str(workers_each), "--cluster", str(file)]
    with ExitStack() as stack:

        def launch(*command: str) -> None:
            line = [sys.executable, "-m", "lidar_dask", *command, *arguments]
            processes.append(stack.enter_context(subprocess.Popen(line, stdout=subprocess.DEVNULL)))

        def pause() -> None:
            if any(process.poll() is not None for process in processes):
                workers = count * workers_each
                raise ClusterError(f"The benchmark's cluster did not start. It needs memory for {workers} workers.")
            time.sleep(POLL_SECONDS)

        try:
            launch("cluster", "--dashboard-address", "0")
            while not file.exists():
                pause()
            for _ in range(count - 1):
                launch("worker")
            with connect(file) as client:
                while len(client.nthreads()) < count * workers_each:
                    pause()
                yield client, psutil.Process(processes[0].pid)
        finally:
            for process in reversed(processes):
                process.terminate()
