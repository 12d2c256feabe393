"""From a request to a job."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from distributed import Client

from ..cluster.launch import launch, open_client
from ..errors import RequestError
from ..planning.plan import Plan, make_plan
from ..products.features import Features
from ..products.functions import Functions
from ..products.rasters import Rasters
from ..spec.functions import NOT_FOR_MAP
from ..spec.maps import NOT_FOR_RASTER
from ..spec.settings import CLASSIFY_OPTIONS, RASTER_OPTIONS, Settings
from ..tiles.given import Tile
from .detached import DetachedJob
from .driver import Driver
from .job import AttachedJob, DryRun, Job

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
NOT_FOR_ANY_JOB = {"dtype": "arrays; files have `precision`", "interface": "`lidar-dask cluster`"}
NOT_FOR_JOBS = NOT_FOR_ANY_JOB | dict.fromkeys(RASTER_OPTIONS, "`raster`")  # of those that write or sample points


def submit(
    paths: Paths,
    output: str | os.PathLike[str] | None = None,
    *,
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Job:
    """Starts a job on files, folders or patterns, and returns at once.

    The options are those of `lidar-dask submit`, with underscores. Without a client or a `cluster` file,
    the job starts a cluster of its own, and stops it at the end.
    """
    refuse_options(options, NOT_FOR_JOBS | dict.fromkeys(CLASSIFY_OPTIONS, "`classify`"))
    return start(make_plan(listed(paths), Features(Settings.of({**options, "output": output}, config))), client)


def raster(
    paths: Paths,
    output: str | os.PathLike[str] | None = None,
    *,
    products: str | Iterable[str] | None = None,
    cell: float | str | None = None,
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Job:
    """Starts a job as `submit` does, which writes OUTPUT/PRODUCT/TILE.tif and the mosaics OUTPUT/PRODUCT.vrt.

    The options are those of `lidar-dask raster`, with underscores.
    """
    refuse_options(options, NOT_FOR_ANY_JOB | dict.fromkeys(NOT_FOR_RASTER, "`submit` or `classify`"))
    product = Rasters.of({**options, "output": output, "products": products, "cell": cell}, config)
    return start(make_plan(listed(paths), product), client)


def map_tiles(
    function: Callable[[Tile], Any],
    paths: Paths,
    output: str | os.PathLike[str] | None = None,
    *,
    reach: float = 0,
    memory: int | str | None = None,
    version: int | str | None = None,
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Job:
    """Starts a job as `submit` does, which calls `function(tile)` on each tile with its halo of `reach` metres.

    The function returns a dict of arrays, which become new dimensions; a table, which becomes a Parquet file; or None.
    `fields` and `features` name what it gets beside the coordinates, and `memory` is the GPU memory that one call
    needs. A changed function runs again; if a `version` is given, only a change of that counts.
    The other options are those of `lidar-dask map`, with underscores.
    """
    not_taken = dict.fromkeys(CLASSIFY_OPTIONS, "`classify`") | dict.fromkeys(NOT_FOR_MAP, "`submit`")
    refuse_options(options, NOT_FOR_JOBS | not_taken)
    product = Functions.of(function, {**options, "output": output}, config, reach, memory, version)
    return start(make_plan(listed(paths), product), client)


def refuse_options(options: Mapping[str, Any], owners: Mapping[str, str]) -> None:
    """`owners` has the options that a call does not take, each with what does."""
    for name, owner in owners.items():
        if options.get(name) is not None:
            raise RequestError(f"Leave {name} out: it is an option of {owner}.")


def listed(paths: Paths) -> Iterable[str | os.PathLike[str]]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def start(plan: Plan, client: Client | None = None) -> Job:
    settings = plan.settings
    plan.check_space()
    if settings.dry_run:
        return DryRun(plan)
    if settings.detach:
        return DetachedJob(plan, client)
    driver = Driver(plan)
    driver.start(
        lambda: client or (open_client(settings.cluster) if settings.cluster else launch(settings)),
        close_client=client is None,
    )
    return AttachedJob(driver)
