"""The block from an HTTP server on loopback, beside the same block from local files."""

import multiprocessing
import os
import re
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .. import text
from ..cluster.launch import Client, start_cluster
from ..jobs.submit import submit
from .common import Bench, check_succeeded, line
from .tiles import build_block

FEATURE = "planarity"
REPEATS = 3


class _Handler(SimpleHTTPRequestHandler):
    """Adds ranges, and leaves the copying to the kernel."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, sent: Any, *arguments: Any, **options: Any) -> None:
        self._sent = sent
        super().__init__(*arguments, **options)

    def log_message(self, *arguments: Any) -> None:
        pass

    def do_GET(self) -> None:
        with open(self.translate_path(self.path), "rb") as file, suppress(ConnectionError):
            size, part = (
                os.fstat(file.fileno()).st_size,
                re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""),
            )
            start, stop = (int(part[1]), min(int(part[2] or size) + 1, size)) if part else (0, size)
            self.send_response(206 if part else 200)
            self.send_header("Content-Length", str(stop - start))
            if part:
                self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            self.end_headers()
            with self._sent.get_lock():
                self._sent.value += stop - start
            self.connection.sendfile(file, start, stop - start)


def _serve(folder: str, sent: Any, ports: Any) -> None:
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, sent, directory=folder)) as server:
        ports.put(server.server_port)
        server.serve_forever()


@contextmanager
def _serving(folder: Path) -> Iterator[tuple[str, Any]]:
    """From a process of its own. Yields its URL, and the count of the bytes that it has sent."""
    context = multiprocessing.get_context("spawn")
    sent, ports = context.Value("q"), context.Queue()
    process = context.Process(target=_serve, args=(str(folder), sent, ports), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ports.get(timeout=120)}", sent
    finally:
        process.terminate()
        process.join()


def _seconds(client: Client, paths: list[str], output: Path) -> float:
    """From the request to the report, and so with the reading of the headers."""
    start = time.perf_counter()
    report = submit(paths, output, client=client, features=FEATURE).wait()
    seconds = time.perf_counter() - start
    check_succeeded(report)
    shutil.rmtree(output)
    return seconds


def remote(bench: Bench) -> Iterator[str]:
    """Remote tiles: the block with one feature, from local files and from an HTTP server on loopback"""
    folder, output = bench.folder / "served", bench.folder / "served-out"
    files = build_block(bench.tile.path, bench.tile.size, (bench.block, bench.block), folder)
    points, size = bench.tile.count * len(files), sum(file.stat().st_size for file in files)
    try:
        with _serving(folder) as (url, sent), start_cluster(device=bench.engine, dashboard_address="0") as client:
            inputs = [list(map(str, files)), [f"{url}/{file.name}" for file in files]]
            rounds = [[_seconds(client, paths, output) for paths in inputs] for _ in range(1 + REPEATS)]
            local, served = map(statistics.median, zip(*rounds[1:], strict=True))  # the first round warms up
            yield line(f"{len(files)} local tiles", local, f"{text.points(points / local)} points/s")
            yield line(
                f"{len(files)} tiles over HTTP",
                served,
                f"{text.points(points / served)} points/s, {local / served:.0%} of the local speed, "
                f"{sent.value / len(rounds) / size:.2f} times their bytes downloaded",
            )
    finally:
        shutil.rmtree(folder)
