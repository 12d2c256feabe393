"""cluster and worker."""

import asyncio
import gc
import getpass
import os
import shlex
import signal
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..cluster import launch as clusters
from ..jobs import detached
from ..spec.settings import Settings

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def cluster(config: str | None, **options: Any) -> int:
    settings = Settings.of(options, config)
    path = settings.cluster_file()
    clusters.check_file_is_free(path)
    stop = threading.Event()
    for number in STOPS:
        signal.signal(number, lambda number, frame: stop.set())
    with clusters.launch(settings, settings.interface) as client:
        gc.freeze()  # else each full collection holds up the scheduler for tenths of a second
        details = clusters.cluster_file_of(client)
        details.write(path)
        written = os.stat(path)
        try:
            dashboard, login = urlsplit(details.dashboard), f"{getpass.getuser()}@{details.host}"
            print(
                f"{client.worker_spec.describe()}.\n"
                f"Ready. Send it tiles with: lidar-dask submit --cluster {shlex.quote(path)} PATH...\n"
                f"Dashboard: {details.dashboard}\n"
                f"From another machine: ssh -N -L {dashboard.port}:{dashboard.netloc} {login}"
            )
            stop.wait()
        finally:
            if os.path.exists(path) and os.path.samestat(written, os.stat(path)):
                Path(path).unlink()
            detached.stop_all()
    print("Stopped.")
    return 0


def worker(config: str | None, **options: Any) -> int:
    settings = Settings.of(options, config)
    path = settings.cluster_file()

    async def serve() -> None:
        stop = asyncio.Event()
        for number in STOPS:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await clusters.join(settings, path, lambda worker_spec: print(f"Joined. {worker_spec.describe()}."), stop)

    asyncio.run(serve())
    print("Stopped.")
    return 0
