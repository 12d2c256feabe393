"""A mosaic of our rasters, as a GDAL virtual raster.

It states each raster's size and type, so GDAL opens only those that a read touches. Where they overlap, no data is
transparent. It is written as text: rasterio cannot build one, and GDAL's own builder would open every file.
"""

from collections.abc import Mapping
from xml.sax.saxutils import escape

from ..spec.colours import colour_table
from ..spec.maps import STEPS
from .geotiff import PROVENANCE_ITEM, Sheet

BLOCK = 512  # the side of a COG's tiles
MARK = f'<MDI key="{PROVENANCE_ITEM}">mosaic</MDI>'


def _span(sheets: list[Sheet]) -> tuple[int, int, int, int]:
    """The west and north edges in steps, and the columns and rows, of the mosaic of some rasters on one grid."""
    cell, west, north = sheets[0].cell, min(sheet.west for sheet in sheets), max(sheet.north for sheet in sheets)
    columns = max((sheet.west - west) // cell + sheet.columns for sheet in sheets)
    return west, north, columns, max((north - sheet.north) // cell + sheet.rows for sheet in sheets)


def mosaic(sheets: Mapping[str, Sheet], wkt: str, unit: str) -> bytes:
    """`sheets` are by their paths from the mosaic's folder, and share a grid, a CRS and a value for no data."""
    first, (west, north, columns, rows) = next(iter(sheets.values())), _span(list(sheets.values()))
    kind, cell = "Byte" if first.is_classes else "Float32", first.cell
    lines = [
        f'<VRTDataset rasterXSize="{columns}" rasterYSize="{rows}">',
        f"<Metadata>{MARK}</Metadata>",
        *([f"<SRS>{escape(wkt)}</SRS>"] if wkt else []),
        f"<GeoTransform>{west / STEPS!r}, {cell / STEPS!r}, 0, {north / STEPS!r}, 0, {-cell / STEPS!r}</GeoTransform>",
        f'<VRTRasterBand dataType="{kind}" band="1">',
        f"<Description>{escape(first.product)}</Description><UnitType>{escape(unit)}</UnitType>",
        f"<NoDataValue>{first.nodata}</NoDataValue>",
    ]
    if first.is_classes:
        entries = ('<Entry c1="{}" c2="{}" c3="{}" c4="{}"/>'.format(*colour) for colour in colour_table().values())
        lines += ["<ColorInterp>Palette</ColorInterp>", f"<ColorTable>{''.join(entries)}</ColorTable>"]
    for path, sheet in sorted(sheets.items()):
        size = f'xSize="{sheet.columns}" ySize="{sheet.rows}"'
        lines.append(
            f'<ComplexSource><SourceFilename relativeToVRT="1">{escape(path)}</SourceFilename>'
            f'<SourceBand>1</SourceBand><SourceProperties RasterXSize="{sheet.columns}" RasterYSize="{sheet.rows}" '
            f'DataType="{kind}" BlockXSize="{BLOCK}" BlockYSize="{BLOCK}"/><SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{(sheet.west - west) // cell}" yOff="{(north - sheet.north) // cell}" {size}/>'
            f"<NODATA>{sheet.nodata}</NODATA></ComplexSource>"
        )
    return "\n".join([*lines, "</VRTRasterBand>", "</VRTDataset>", ""]).encode(errors="surrogateescape")
