"""Our rasters: Cloud Optimized GeoTIFFs of one band, written through rasterio. docs/formats.md describes them."""

import html
import json
import re
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from ..formats.crs import Crs
from ..formats.provenance import Existing, Provenance, parse_existing
from ..spec.colours import colour_table
from ..spec.maps import STEPS
from ..storage import store_for

RASTER_VERSION = 1
MAGIC, LEAST_BYTES = b"II*\0", 192  # a shorter file ends within the note on its layout that opens a COG
PROVENANCE_ITEM, SHEET_ITEM = "LIDAR_DASK", "LIDAR_DASK_RASTER"
HEAD_SIZES = (1 << 14, 1 << 22)  # GDAL puts its metadata at the start of a COG. The second is for very many neighbours
NO_CLASS = 255
OPTIONS = {"compress": "deflate", "level": 1, "predictor": "yes", "bigtiff": "if_safer"}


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
    crs: str  # as `crs_word` gives it
    is_blank: bool = False  # the tile has no cells, and its raster is a placeholder of one
    version: int = RASTER_VERSION

    def check(self) -> None:
        numbers = self.west, self.north, self.cell, self.columns, self.rows
        if not all(isinstance(number, int) for number in numbers) or not isinstance(self.crs, str):
            raise TypeError("a value is of another type")
        if self.version != RASTER_VERSION or min(numbers[2:]) < 1 or not re.fullmatch(r"[-+.0-9e]+|nan", self.nodata):
            raise ValueError("a value is out of range")

    @property
    def transform(self) -> tuple[float, float, float, float, float, float]:
        """In GDAL's order."""
        return self.west / STEPS, self.cell / STEPS, 0.0, self.north / STEPS, 0.0, -self.cell / STEPS

    @property
    def is_classes(self) -> bool:
        return self.product == "class"


def crs_word(crs: Crs) -> str:
    """The same for rasters that fit into one mosaic. It is empty if there is no CRS to write."""
    if crs.projection_wkt is None or crs.unprojected:
        return ""
    return xxhash.xxh3_64_hexdigest(f"{crs.identity.projection} {crs.unit}".encode())


def encode(values: np.ndarray, sheet: Sheet, crs: Crs, unit: str, provenance: Provenance) -> bytes:
    """`values` begin in the south, and have NaN for no data.

    It is copied from a raster in memory, since rasterio holds the GIL throughout if it is asked for a COG directly.
    """
    import rasterio  # slow to import, and most jobs have no use for it
    import rasterio.shutil

    band = np.where(values == values, values, np.float32(sheet.nodata))[::-1]
    band = band.astype(np.uint8 if sheet.is_classes else np.float32)
    profile = {
        "width": sheet.columns,
        "height": sheet.rows,
        "count": 1,
        "dtype": band.dtype,
        "nodata": float(sheet.nodata),
    }
    place = {"crs": _crs(crs.wkt) if sheet.crs else None, "transform": rasterio.Affine.from_gdal(*sheet.transform)}
    with rasterio.open("", "w+", driver="MEM", **profile, **place) as raster, rasterio.MemoryFile() as file:
        raster.write(band, 1)
        raster.update_tags(**{PROVENANCE_ITEM: provenance.text().decode(), SHEET_ITEM: json.dumps(asdict(sheet))})
        raster.descriptions, raster.units = (sheet.product,), (unit,)
        if sheet.is_classes:
            raster.write_colormap(1, colour_table())
        resampling = "mode" if sheet.is_classes else "average"
        rasterio.shutil.copy(raster, file.name, driver="COG", overview_resampling=resampling, **OPTIONS)
        data = file.read()
    blank, sized = (re.findall(rb":[ 0-9]+,", provenance.text(size))[0] for size in (0, len(data)))
    return data.replace(blank, sized, 1)


@lru_cache(maxsize=16)
def _crs(wkt: str) -> Any:
    from rasterio.crs import CRS

    return CRS.from_wkt(wkt)


def read_raster(path: str) -> tuple[Existing, Sheet | None]:
    """What lies under a raster's name. It is read without GDAL, which takes milliseconds for each of thousands."""
    with store_for(path).open(path) as file:
        for size in HEAD_SIZES:
            head = file.read(0, size)
            if b"</GDALMetadata>" in head or PROVENANCE_ITEM.encode() not in head:
                break
    try:
        sheet = Sheet(**json.loads(_item(head, SHEET_ITEM)))
        sheet.check()
    except (ValueError, TypeError, RecursionError):
        is_cut_in_head = PROVENANCE_ITEM.encode() in head and b"</GDALMetadata>" not in head
        is_stump = MAGIC.startswith(head[:4]) and (is_cut_in_head or len(head) < LEAST_BYTES)
        return Existing(None, stump=is_stump), None
    return parse_existing(_item(head, PROVENANCE_ITEM), file.size), sheet


def _item(head: bytes, name: str) -> str:
    """GDAL escapes a value twice."""
    found = re.search(rf'<Item name="{name}">([^<]*)</Item>'.encode(), head)
    return html.unescape(html.unescape(found[1].decode(errors="replace"))) if found else ""


def read_crs_and_unit(path: str) -> tuple[str, str]:
    """The CRS as WKT, and the unit of the values. Either may be empty."""
    import rasterio

    with store_for(path).open(path) as file:
        head = file.read(0, HEAD_SIZES[-1])
    with rasterio.MemoryFile(head) as copy, copy.open() as raster:
        return raster.crs.to_wkt() if raster.crs else "", raster.units[0] or ""


def is_sound(path: str) -> bool:
    """Whether all its cells can be read."""
    import rasterio

    with store_for(path).open(path) as file:
        data = file.read(0, file.size)
    try:
        with rasterio.MemoryFile(data) as copy, copy.open() as raster:
            for _, block in raster.block_windows(1):
                raster.read(1, window=block)
    except rasterio.errors.RasterioError:
        return False
    return True
