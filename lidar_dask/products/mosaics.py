"""The last step of a raster job. A mosaic is made anew from all that its folder holds, whichever job wrote it."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import count

from ..errors import OutputError, RequestError, TileError
from ..formats.provenance import Provenance
from ..maps import geotiff, vrt
from ..maps.geotiff import Sheet
from ..planning.outputs import names_in
from ..planning.product import Ending
from ..spec.settings import Settings
from ..spec.url import absolute, is_url
from ..storage import pacing, store_for

MANY_RASTERS = 2000  # take long enough to say so
HEAD_BYTES = 1 << 16


def mosaic_path(folder: str, product: str, number: int = 1) -> str:
    return os.path.join(folder, f"{product}.vrt" if number == 1 else f"{product}-{number}.vrt")


def check_names(output: str, products: Iterable[str]) -> None:
    for path in (mosaic_path(absolute(output), product) for product in products):
        if store_for(path).stat(path) and not _is_ours(path):
            raise RequestError(
                f"{path} was not made by lidar-dask, and stands in the way. Add `overwrite` to replace it, or choose "
                "another folder."
            )


def _is_ours(path: str) -> bool:
    try:
        with store_for(path).open(path) as file:
            return vrt.MARK.encode() in file.read(0, HEAD_BYTES)
    except (TileError, OSError):
        return False


def write(ending: Ending, product: str, settings: Settings, is_like: Callable[[str, Provenance], bool]) -> list[str]:
    """One for each CRS, that with the most rasters first. Returns their paths."""
    store, written = store_for(ending.folder), []
    try:
        groups = _by_grid(_read_sheets(ending, product, settings, is_like))
        for number, sheets in enumerate(groups, 1):
            with_crs = os.path.join(ending.folder, max(sheets, key=lambda name: bool(sheets[name].crs)))
            written.append(path := mosaic_path(ending.folder, product, number))
            with store.create(path) as file:
                file.write(0, [vrt.mosaic(sheets, *geotiff.read_crs_and_unit(with_crs))])
        for stale in (mosaic_path(ending.folder, product, number) for number in count(len(groups) + 1)):
            if not (store.stat(stale) and _is_ours(stale)):
                break
            store.remove(stale)
    except (TileError, OSError) as error:
        raise OutputError(f"The mosaic of {product} cannot be made: {error}. Run the same command again.") from None
    return written


def _read_sheets(
    ending: Ending, product: str, settings: Settings, is_like: Callable[[str, Provenance], bool]
) -> dict[str, Sheet]:
    """By their paths within the job's folder."""
    names = [f"{product}/{name}" for name in names_in(os.path.join(ending.folder, product), (".tif",), True)]
    if len(names) > MANY_RASTERS:
        ending.announce(f"Making the mosaic of {len(names):,} rasters of {product}.")
    paths = [os.path.join(ending.folder, name) for name in names]
    found = pacing.parallel(geotiff.read_raster, paths, settings, is_url(ending.folder))
    return {
        name: sheet
        for name, (existing, sheet) in zip(names, found, strict=True)
        if sheet and existing.provenance and sheet.product == product and not sheet.is_blank
        if is_like(product, existing.provenance)
    }


def _by_grid(sheets: dict[str, Sheet]) -> list[dict[str, Sheet]]:
    """A raster with no CRS is taken to have the commonest, as its tile is taken for a neighbour of any."""
    usual = Counter(sheet.crs for sheet in sheets.values() if sheet.crs).most_common(1)
    groups: dict[tuple[str, int, int, int], dict[str, Sheet]] = defaultdict(dict)
    for name, sheet in sorted(sheets.items()):
        crs = sheet.crs or (usual[0][0] if usual else "")
        groups[crs, sheet.cell, sheet.west % sheet.cell, sheet.north % sheet.cell][name] = sheet
    return sorted(groups.values(), key=len, reverse=True)
