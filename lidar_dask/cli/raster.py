"""raster."""

from typing import Any

from .. import text
from ..planning.plan import make_plan
from ..products.rasters import Rasters
from .jobs import run


def raster(paths: list[str], config: str | None = None, verbose: bool = False, **options: Any) -> int:
    mosaics, status = run(lambda: make_plan(paths, Rasters.of(options, config)), verbose)
    for path in mosaics or ():
        print(f"Mosaic: {text.printable(path)}")
    return status
