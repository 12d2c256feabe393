"""Our rasters: Cloud Optimized GeoTIFFs of one band, written through rasterio. docs/formats.md describes them."""

import html
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..spec.maps import STEPS
from ..storage.store import InputFile
from .provenance import Provenance

RASTER_VERSION = 1
MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PROVENANCE_ITEM, SHEET_ITEM = "LIDAR_DASK", "LIDAR_DASK_RASTER"
HEAD_SIZES = (1 << 14, 1 << 22)  # GDAL puts its metadata at the start of a COG. The second is for very many neighbours
NO_CLASS = 255
OPTIONS = {"compress": "deflate", "level": 1, "predictor": "yes", "bigtiff": "if_safer"}
Colours = Mapping[int, tuple[int, int, int, int]]


@dataclass(frozen=True)
class Sheet:
    """What a mosaic has to know of a raster. Lengths are in steps, of which a unit of the CRS has STEPS."""

    product: str
    west: int
    north: int
    cell: int
    columns: int
    rows: int
    nodata: str  # as text, since JSON has no NaN
    crs: str  # a word that is the same for rasters which fit into one mosaic
    is_blank: bool = False  # the tile has no cells, and its raster is a placeholder of one
    version: int = RASTER_VERSION

    @property
    def transform(self) -> tuple[float, float, float, float, float, float]:
        """In GDAL's order."""
        return self.west / STEPS, self.cell / STEPS, 0.0, self.north / STEPS, 0.0, -self.cell / STEPS

    @property
    def is_classes(self) -> bool:
        return self.product == "class"


class Head(NamedTuple):
    provenance: bytes  # empty if the file is not ours
    sheet: Sheet | None


def encode(
    values: np.ndarray, sheet: Sheet, wkt: str | None, unit: str, provenance: Provenance, colours: Colours
) -> bytes:
    """`values` begin in the south, and have NaN for no data. The `colours` are for a raster of classes.

    It is copied from a raster in memory, since rasterio holds the GIL throughout if it is asked for a COG directly.
    """
    import rasterio  # slow to import, and most jobs have no use for it
    import rasterio.shutil

    band = np.where(values == values, values, np.float32(sheet.nodata))[::-1]
    band = band.astype(np.uint8 if sheet.is_classes else np.float32)
    profile = {"width": sheet.columns, "height": sheet.rows, "count": 1, "dtype": band.dtype.name}
    place = {"crs": _crs(wkt), "transform": rasterio.Affine.from_gdal(*sheet.transform), "nodata": float(sheet.nodata)}
    with rasterio.open("", "w+", driver="MEM", **profile, **place) as raster, rasterio.MemoryFile() as file:
        raster.write(band, 1)
        raster.update_tags(**{PROVENANCE_ITEM: provenance.text().decode(), SHEET_ITEM: json.dumps(asdict(sheet))})
        raster.descriptions, raster.units = (sheet.product,), (unit,)
        if sheet.is_classes:
            raster.write_colormap(1, colours)
        resampling = "mode" if sheet.is_classes else "average"
        rasterio.shutil.copy(raster, file.name, driver="COG", overview_resampling=resampling, **OPTIONS)
        data = file.read()
    blank, sized = (re.findall(rb":[ 0-9]+,", provenance.text(size))[0] for size in (0, len(data)))
    return data.replace(blank, sized, 1)


@lru_cache(maxsize=16)
def _crs(wkt: str | None) -> Any:
    from rasterio.crs import CRS

    return CRS.from_wkt(wkt) if wkt else None


def read_head(file: InputFile) -> Head:
    """Without GDAL, which takes milliseconds a file. A folder may have tens of thousands."""
    for size in HEAD_SIZES:
        data = file.read(0, size)
        if b"</GDALMetadata>" in data or PROVENANCE_ITEM.encode() not in data:
            break
    try:
        sheet = Sheet(**json.loads(_item(data, SHEET_ITEM)))
        float(sheet.nodata)
    except (ValueError, TypeError, RecursionError):
        return Head(b"", None)
    numbers = (sheet.west, sheet.north, sheet.cell, sheet.columns, sheet.rows)
    is_sound = all(isinstance(number, int) for number in numbers) and min(numbers[2:]) > 0
    if not (is_sound and sheet.version == RASTER_VERSION):
        return Head(b"", None)
    return Head(_item(data, PROVENANCE_ITEM).encode(), sheet)


def _item(head: bytes, name: str) -> str:
    """GDAL escapes a value twice."""
    found = re.search(rf'<Item name="{name}">([^<]*)</Item>'.encode(), head)
    return html.unescape(html.unescape(found[1].decode(errors="replace"))) if found else ""


def read_band(file: InputFile) -> tuple[str, str]:
    """The CRS as WKT, and the unit of the values. Either may be empty."""
    import rasterio

    with rasterio.MemoryFile(file.read(0, HEAD_SIZES[-1])) as head, head.open() as raster:
        return raster.crs.to_wkt() if raster.crs else "", raster.units[0] or ""
