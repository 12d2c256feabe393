"""Features of points in memory."""

import logging
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import RequestError
from ..machine import devices
from ..machine.metrics import Meter
from ..spec.features import MAX_K, Needs
from ..spec.settings import Settings
from .arrays import compute_columns
from .core_points import with_core_points
from .executor import Executor
from .inputs import Input, has_mask, module_of
from .interchange import Delivery, adopted, is_cupy, on_device_of

logger = logging.getLogger("lidar_dask")


class FeatureComputer:
    """Computes features with one set of options. It chooses its engine once, and can be reused.

    The options are those of `lidar-dask submit`; None means the config file's value, or else the default.
    `dtype` is "float32", the default, or "float16".
    """

    def __init__(
        self,
        *,
        k: int | Sequence[int] | str | None = None,
        radius: float | Sequence[float] | None = None,
        features: str | Sequence[str] | None = None,
        ground: str | None = None,
        ground_classes: int | Sequence[int] | None = None,
        ignore_classes: int | Sequence[int] | None = None,
        ignore_withheld: bool | None = None,
        units: str | None = None,
        precision: str | None = None,
        search: str | None = None,
        device: str | None = None,
        vram_limit: int | str | None = None,
        chunk_size: int | None = None,
        batch_size: int | None = None,
        streams: int | None = None,
        dtype: Any = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        options = {name: value for name, value in locals().items() if name not in ("self", "config")}
        self._settings = replace(Settings.of(options, config), tiles_in_flight=None)
        self._executor = Executor(self._settings)
        self._variants: dict[tuple[int | None, int | None, bool], Executor] = {}
        self._meter = Meter()
        logger.info("Using the %s engine: %s.", self.engine.upper(), self._executor.reason)
        if self._settings.device == "auto" and self.engine == "cpu" and devices.machine().gpus:
            warnings.warn(f"Using the CPU engine: {self._executor.reason}", stacklevel=2)

    @property
    def engine(self) -> str:
        """Either "gpu" or "cpu"."""
        return self._executor.engine.name

    @property
    def columns(self) -> list[str]:
        """The names of the columns that `compute` returns."""
        return [column.name for column in self._executor.recipe.columns]

    @property
    def stats(self) -> dict[str, Any]:
        """What the last call cost: seconds by stage, transfers and their bytes, peak GPU memory, and notes."""
        return self._meter.stats()

    def compute(
        self,
        xyz: Any,
        *,
        classification: Any = None,
        withheld: Any = None,
        neighbors: Any = None,
        number_of_returns: Any = None,
        at: Any = None,
        same_kind: bool = False,
    ) -> dict[str, Any]:
        """Returns a column for each name: CuPy arrays if `xyz`, of shape (n, 3), is one, else NumPy arrays.

        With `same_kind` they are of the library of `xyz`, such as PyTorch, and on its device.
        `at`, of shape (m, 3), has the points that features are wanted for. Their neighbours come from `xyz`.
        `neighbors`, of shape (n, k), gives each point's neighbourhood as row numbers, in place of a search.
        """
        delivery = Delivery.of(xyz, same_kind)
        xyz, classification, withheld, neighbors, number_of_returns, at = (
            adopted(array, self.engine) for array in (xyz, classification, withheld, neighbors, number_of_returns, at)
        )
        executor = self._executor_for(xyz, neighbors, at is not None or has_mask(xyz, classification))
        meter, doubts, xp = Meter(), list[str](), module_of(xyz) if delivery.on_gpu else np
        with on_device_of(xyz):
            given = Input.checked(self._executor.recipe, xyz, classification, withheld, neighbors, number_of_returns)
            if at is not None:
                self._check_core_points(neighbors)
                given = with_core_points(given, at, self._executor.recipe)
            columns = compute_columns(executor, given, xp, self._settings.dtype == "float16", meter, doubts.append)
            delivered = {name: delivery.convert(given.answers(values)) for name, values in columns.items()}
        self._meter = meter
        for doubt in dict.fromkeys(doubts):
            meter.notes.append(doubt)
            warnings.warn(doubt, stacklevel=2)
        return delivered

    def _check_core_points(self, neighbors: Any) -> None:
        recipe = self._executor.recipe
        if neighbors is not None or recipe.search == "cuml":
            raise RequestError("`at` needs the built-in search. Leave out neighbors and search = cuml.")
        if from_rasters := [column for column in recipe.step_columns if Needs.RASTER in column.feature.needs]:
            raise RequestError(
                f"{from_rasters[0].name} comes from rasters, which give values at the cloud's own points "
                "only. Compute it without `at`, and pick the rows."
            )

    def _executor_for(self, xyz: Any, neighbors: Any, ignoring: bool) -> Executor:
        """The computer's usual executor, unless the array is on another GPU, `neighbors` sets k, or some points are
        kept out of all neighbourhoods by a mask or by being core points.
        """
        gpu = (
            xyz.device.id if is_cupy(xyz) and xyz.device.id != getattr(self._executor.engine, "number", None) else None
        )
        k = None
        if neighbors is not None:
            table = neighbors if is_cupy(neighbors) else np.asarray(neighbors)
            if table.ndim != 2 or table.dtype.kind not in "iu" or not 3 <= table.shape[1] <= MAX_K:
                raise RequestError(f"neighbors must be whole numbers of shape (n, k), with k from 3 to {MAX_K}.")
            if self._settings.radius:
                raise RequestError("neighbors are taken as they come, so a radius cannot apply. Leave one of them out.")
            if not self._settings.k:
                k = table.shape[1]
            elif (wanted := self._executor.recipe.ks[-1]) > table.shape[1]:
                raise RequestError(f"k is {wanted}, and neighbors has only {table.shape[1]} columns. Leave k out.")
        if gpu is None and k is None and not ignoring:
            return self._executor
        if (gpu, k, ignoring) not in self._variants:
            settings = replace(self._settings, ignore_withheld=self._settings.ignore_withheld or ignoring)
            self._variants[gpu, k, ignoring] = Executor(replace(settings, k=(k,)) if k else settings, gpu)
        return self._variants[gpu, k, ignoring]

    def __repr__(self) -> str:
        engine = f"{self._executor.engine.description} ({self._executor.reason})"
        return f"<FeatureComputer: {len(self.columns)} columns on {engine}>"


def compute_features(
    xyz: Any,
    *,
    classification: Any = None,
    withheld: Any = None,
    neighbors: Any = None,
    number_of_returns: Any = None,
    at: Any = None,
    same_kind: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """`FeatureComputer(**options).compute(xyz, ...)` in one call."""
    return FeatureComputer(**options).compute(
        xyz,
        classification=classification,
        withheld=withheld,
        neighbors=neighbors,
        number_of_returns=number_of_returns,
        at=at,
        same_kind=same_kind,
    )
