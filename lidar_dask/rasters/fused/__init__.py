"""The same steps as in the folder above, for an engine that has kernels: `engines/gpu/cuda/rasters.cu`.

The results are the same to the bit. A change of method is made in both, and `test_fused.py` compares them.
"""

from .features import write_columns
from .ground import find_ground
from .launching import Kernels, kernels_for
from .placing import GridPoints, bound_points, place_cloud, tag_extremes, tag_ground

__all__ = [
    "GridPoints",
    "Kernels",
    "bound_points",
    "find_ground",
    "kernels_for",
    "place_cloud",
    "tag_extremes",
    "tag_ground",
    "write_columns",
]
