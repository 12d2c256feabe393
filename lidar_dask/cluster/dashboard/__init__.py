"""The page /lidar of Dask's dashboard. It only shows."""

from .connection import HEAD
from .style import MENU
from .visitors import Visitors

__all__ = ["HEAD", "MENU", "Visitors"]
