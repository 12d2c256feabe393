"""Exact, seam-free geometric features and classes for LiDAR tiles, on every GPU of a Dask cluster.

The names in `__all__` are the public interface. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._version import VERSION as __version__
from .errors import ClusterError, LidarDaskError, RequestError
from .machine.system import require_supported

if TYPE_CHECKING:
    from .cluster.launch import connect, start_cluster
    from .compute.computer import FeatureComputer, compute_features
    from .jobs.job import Job
    from .jobs.submit import map_tiles, raster, submit
    from .learning.classify import classify
    from .learning.model import Model
    from .learning.points import classify_points
    from .learning.samples import Samples
    from .learning.train import sample, train
    from .products.one_tile import read_tile
    from .reporting.report import Report

__all__ = [
    "ClusterError",
    "FeatureComputer",
    "Job",
    "LidarDaskError",
    "Model",
    "Report",
    "RequestError",
    "Samples",
    "__version__",
    "classify",
    "classify_points",
    "compute_features",
    "connect",
    "map_tiles",
    "raster",
    "read_tile",
    "sample",
    "start_cluster",
    "submit",
    "train",
]

# Loaded on first use, so that working on arrays does not wait for Dask to import.
_MODULES = {
    "FeatureComputer": "compute.computer",
    "compute_features": "compute.computer",
    "connect": "cluster.launch",
    "start_cluster": "cluster.launch",
    "Job": "jobs.job",
    "submit": "jobs.submit",
    "raster": "jobs.submit",
    "map_tiles": "jobs.submit",
    "read_tile": "products.one_tile",
    "Report": "reporting.report",
    "classify": "learning.classify",
    "classify_points": "learning.points",
    "Model": "learning.model",
    "Samples": "learning.samples",
    "sample": "learning.train",
    "train": "learning.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_supported()
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
