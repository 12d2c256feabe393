"""The page /lidar of Dask's dashboard. It only shows."""

from .page import PAGE, build
from .style import HEAD

__all__ = ["HEAD", "PAGE", "build"]
