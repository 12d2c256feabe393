"""How numba compiles the host's kernels, and where it keeps them.

The kernels allocate nothing, so numba's reference counting is off: its atomic updates of shared arrays would make
the threads queue.

Compiled code goes to the user's cache folder, never into the installation. That may be read-only, and pip would
leave such files behind when it removes the package.
"""

import os
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import event

from ..machine.metrics import compiler

PACKAGE = Path(__file__).parents[1]
COMPILED_FROM = ("engines/*.py", "engines/cpu/**/*.py", "models/network*.py", "spec/*.py")
OPTIONS = {"error_model": "numpy", "_nrt": False}

helper = numba.njit(forceinline=True, **OPTIONS)


class _Compilations(event.Listener):
    """numba calls it only for a function that is not in its cache."""

    def on_start(self, _: event.Event) -> None:
        compiler.note_use()

    def on_end(self, _: event.Event) -> None:
        compiler.note_use()


event.register("numba:compile", _Compilations())


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function that Python calls, and that releases the GIL."""
    folder, users_choice = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)  # numba reads it as it wraps a function; other code keeps its own cache
    try:
        return numba.njit(function, cache=folder is not None, nogil=True, **OPTIONS)
    finally:
        numba.config.CACHE_DIR = users_choice


@cache
def _cache_folder() -> Path | None:
    """One for each state of the sources, since numba does not notice a change in a helper's or a constant's file."""
    sources = sorted(path for pattern in COMPILED_FROM for path in PACKAGE.glob(pattern))
    version = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sources))
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(root, "lidar-dask", version)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass  # said below
    warnings.warn(
        f"{folder} cannot be written, so the CPU kernels are compiled anew at every start. "
        "Set NUMBA_CACHE_DIR to a folder that can.",
        stacklevel=2,
    )
    return None
