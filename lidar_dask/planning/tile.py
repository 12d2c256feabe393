"""What a plan knows of one tile from its name and its header."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import TileError
from ..formats.crs import Crs, read_crs
from ..formats.extra_bytes import Schema
from ..formats.fields import COORDINATES, Fields, own_fields
from ..formats.header import Header, read_header
from ..formats.provenance import Provenance
from ..formats.source import Outline
from ..spec.purposes import Sampling
from ..spec.recipe import mantissa_bits
from ..spec.settings import Settings
from ..storage import store_for
from .point_formats import check_point_format

INPUT_SUFFIXES = (".copc.laz", ".laz", ".las")
MANTISSA_BITS, VALUE_BYTES = (1, 10, 23), (1.0, 2.2, 3.3)  # a compressed value at most, on real surveys
MAX_CLAIMED_METRES = 1e12
NORMALS = ("normal_x", "normal_y", "normal_z")
USUAL_CLASSES = 10  # in a tile
LAZ_SHARE = 0.25  # of the plain size


@dataclass
class PlannedTile:
    path: str
    context: bool
    output: str | None = None
    format: str = ""
    points: int = 0
    estimate: int = 0  # bytes of output
    claimed_box: list[float] | None = None  # the header's, in metres, unless that cannot be right
    crs: Crs = field(default_factory=Crs)
    field_names: list[str] = field(default_factory=list)  # these three for a Parquet output
    fields: Fields = field(default_factory=list)  # those that it carries
    has_no_data: bool = False
    previous: Provenance | None = None  # of its present output, in whatever state
    existing: Provenance | None = None  # the same, if that is whole, has these settings, and may be kept
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def frame(self) -> dict[str, Any] | None:
        """For the report, until its points show where it lies."""
        return None if self.error else self.crs.summary(self.claimed_box)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def describe(tile: PlannedTile, settings: Settings, folder: str) -> None:
    """Fills the tile in, or gives it its error."""
    try:
        with store_for(tile.path).open(tile.path) as file:
            # Where it claims to be is read first, so that a file which is cut short still has a place.
            header = read_header(file.read, file.size, tail=False)
            tile.crs = read_crs(header, settings.units)
            tile.claimed_box = _claimed_box(header, tile.crs)
            outline = Outline(*Outline.parts(file.read, file.size))
        header = outline.header
        tile.points, tile.crs = header.count, read_crs(header, settings.units)  # an extended record may hold it
        tile.claimed_box = _claimed_box(header, tile.crs)
        tile.crs.check_not_geocentric(header.middle)
        if tile.context:
            return
        tile.format = settings.format or ("laz" if header.compressed else "las")
        schema = Schema.of(header, settings.written_columns())
        check_point_format(tile.name, header, settings)
        tile.output = os.path.join(folder, _output_name(tile.name, outline, tile.format))
        tile.estimate = _estimate(outline, tile.format, settings)
        if tile.format == "parquet":
            _choose_fields(tile, header, schema, settings.fields)
        else:
            schema.descriptors()
            tile.notes += _shadowed_dimensions(schema)
    except (TileError, OSError) as error:
        tile.error = str(error) if isinstance(error, TileError) else f"It cannot be read: {error.strerror}. Try again."


def _claimed_box(header: Header, crs: Crs) -> list[float] | None:
    x0, y0, x1, y1 = box = [value * crs.unit[0] for value in header.bounds]
    sound = x0 <= x1 and y0 <= y1 and 0 < max(map(abs, box)) < MAX_CLAIMED_METRES
    return box if sound else None


def _choose_fields(tile: PlannedTile, header: Header, schema: Schema, wanted: tuple[str, ...] | None) -> None:
    own = own_fields(header, schema)
    tile.field_names = [name.lower() for name in own]
    own = {name: values for name, values in own.items() if not wanted or name.lower() in (*COORDINATES, *wanted)}
    tile.fields = [[name, values.dtype.name] for name, values in own.items()]
    tile.has_no_data = any(np.ma.isMaskedArray(values) for values in own.values())


def _shadowed_dimensions(schema: Schema) -> list[str]:
    """PDAL reads every spelling of a normal's component as one dimension. Other names it tells apart."""
    ours = {column.name for column in schema.columns}
    spellings = ((own.name, re.sub("^normal[ _-]?", "normal_", own.name.lower())) for own in schema.kept)
    return [
        f"The input's dimension {name!r} is kept, but PDAL takes it and {column} for one, and shows only the new "
        "values. laspy shows both."
        for name, column in spellings
        if column in ours and column in NORMALS
    ]


def _output_name(name: str, outline: Outline, format: str) -> str:
    old = next((suffix for suffix in INPUT_SUFFIXES if name.lower().endswith(suffix)), "")
    stays_copc = format == "laz" and old == ".copc.laz" and outline.hierarchy is not None
    new = old if stays_copc else f".{format}"
    return name if new == old else name[: len(name) - len(old)] + new


def _estimate(outline: Outline, format: str, settings: Settings) -> int:
    header, row_bytes = outline.header, sum(column.dtype.itemsize for column in settings.written_columns())
    if isinstance(settings.purpose, Sampling):
        return min(header.count, USUAL_CLASSES * settings.purpose.per_class) * (header.record_length + row_bytes)
    plain, values = header.count * header.record_length, header.count * row_bytes / 4
    if format == "las":
        return plain + header.count * row_bytes
    old = 2 * LAZ_SHARE * plain if format == "parquet" else header.file_size if header.compressed else LAZ_SHARE * plain
    return int(old + values * np.interp(mantissa_bits(settings.precision), MANTISSA_BITS, VALUE_BYTES))
