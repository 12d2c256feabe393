"""What Dask runs as one of our workers starts."""

import gc
import signal
from typing import Any


def dask_setup(worker: Any) -> None:
    from ..tiles import pipeline  # noqa: F401  (imported now, not during the first tile)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the parent's to handle
    gc.freeze()  # a full collection would walk every imported module, with all tiles waiting
