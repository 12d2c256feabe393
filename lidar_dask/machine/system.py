"""Which operating systems lidar-dask runs on. This module imports on all of them."""

import sys

from ..errors import RequestError


def require_supported() -> None:
    """Locks, positioned writes and RAPIDS all need more than Windows has."""
    if sys.platform == "win32":
        raise RequestError(
            "This program does not run on Windows itself. Run `wsl --install` to get WSL2, and install it there, "
            "where it can use the GPU too."
        )
