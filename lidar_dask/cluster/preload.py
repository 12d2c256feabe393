"""What a worker's process does before it joins the cluster, at its first start and at every restart."""

import atexit
import ctypes
import gc
import importlib
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from distributed import Worker

from ..errors import ClusterError
from . import compat
from .sizing import Share

GIL_SECONDS = 0.0005  # the switch interval is short because a tile takes the GIL hundreds of times, briefly
YOUNG_OBJECTS = 20_000  # between collections. A small tile makes thousands, and nearly all die with it
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options
LARGEST_REUSED = 1 << 25  # bytes; the highest mmap threshold that glibc allows


class PreparedWorker(Worker):
    def __init__(self, *, share: Share, **options: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the parent's to handle
        if share.pinned_to:
            os.sched_setaffinity(0, share.pinned_to)  # first, since threads inherit it as they start
        gc.disable()  # it slows imports
        if share.gpu:
            threading.Thread(target=_open_cuda_context, name="lidar-dask-cuda", daemon=True).start()
        importlib.import_module("..tiles.pipeline", __package__)  # now, and not during the first tile
        if share.gpu:
            _keep_freed_memory()
            _prepare_gpu(share)
        else:
            importlib.import_module("..engines.cpu.engine", __package__)
        gc.freeze()  # a full collection would walk every imported module, with all tiles waiting
        gc.set_threshold(YOUNG_OBJECTS)
        gc.enable()
        sys.setswitchinterval(GIL_SECONDS)
        sys.unraisablehook = _unless_cuda
        compat.stop_watching_unreadable_gpu()
        super().__init__(**options)
        atexit.register(os._exit, 0)  # once the worker has closed, nobody need wait while Python frees every object


def _keep_freed_memory() -> None:
    """Makes glibc reuse freed memory. With Dask's settings it returns that at once, so new arrays cause page faults.

    Those are slow, above all in a virtual machine, and many happen while the GIL is held.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED)


def _open_cuda_context() -> None:
    """Opens the CUDA context during the imports, which take about as long. `_prepare_gpu` reports any failure."""
    with suppress(OSError):
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        if driver.cuInit(0) == 0:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)  # the process sees one GPU


def _prepare_gpu(share: Share) -> None:
    """Sets up the RMM pool and runs a kernel, so that a broken worker fails now rather than on every tile."""
    try:
        from ..engines.gpu.device import device
        from ..engines.gpu.engine import self_test
        from ..engines.gpu.kernels import compile_each_source_once
        from ..engines.gpu.memory import use_rmm_pool

        compile_each_source_once()
        use_rmm_pool(share.pool)
        found = self_test()
    except Exception as error:  # noqa: BLE001  (CUDA's libraries raise many kinds, and some cannot be sent to the nanny)
        raise ClusterError(f"{share.gpu} cannot run a kernel: {type(error).__name__}: {error}") from None
    if not found["pool"]:
        raise ClusterError(f"{share.gpu} has no RMM pool")
    threading.Thread(target=device(0).buffers.pin_ahead, name="lidar-dask-pin", daemon=True).start()  # while it joins


def _unless_cuda(unraisable: Any) -> None:
    """Hides the errors of destructors after a fatal CUDA error. The task gets that error too, and ends the worker."""
    if not unraisable.exc_type.__name__.startswith("CUDA"):
        sys.__unraisablehook__(unraisable)
