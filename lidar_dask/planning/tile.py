"""What a plan knows of one tile from its name and its header."""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import TileError
from ..formats.crs import Crs, read_crs
from ..formats.extra_bytes import Schema
from ..formats.fields import COORDINATES, Fields, own_fields
from ..formats.header import Header, read_header
from ..formats.provenance import Provenance
from ..formats.source import Outline, excerpt_of, first_point, read_head
from ..formats.streamed import is_huge
from ..models.point_formats import check_point_format
from ..spec.purposes import Sampling
from ..spec.recipe import mantissa_bits
from ..spec.settings import Settings
from ..spec.url import TILE_SUFFIXES, file_name, is_url
from ..storage import store_for
from ..storage.excerpts import Excerpt
from ..storage.store import InputFile
from ..tiles.footprints import Footprint, are_near

MANTISSA_BITS, VALUE_BYTES = (1, 10, 23), (1.0, 2.2, 3.3)  # a compressed value at most, on real surveys
MAX_CLAIMED_METRES = 1e12
CLAIM_SLACK = 1.0  # metres by which points may lie outside a header that counts as right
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
    is_huge: bool = False  # whether it is cut into parts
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
    subfolder: str = ""  # of the output folder
    size: int = 0  # these two of the file
    stamp: str = ""
    header_fits: bool = False  # whether the claimed box holds the first point, or there are no points
    outside: bool = False  # whether --bounds has made it context
    must_be_read: bool = False  # it was named as context too, so its header is not enough

    @property
    def frame(self) -> dict[str, Any] | None:
        """For the report, until its points show where it lies."""
        return None if self.error else self.crs.summary(self.claimed_box)

    @property
    def name(self) -> str:
        return os.path.join(self.subfolder, file_name(self.path))

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)

    @property
    def may_go_unread(self) -> bool:
        return self.outside and self.header_fits and not self.must_be_read

    def in_metres(self, box: Sequence[float]) -> list[float]:
        return [value * self.crs.unit[0] for value in box]

    def claims(self, footprint: Footprint) -> bool:
        """Whether the header's box holds all of these."""
        corners = (corner * 2 for box in footprint for corner in (box[:2], box[2:]))
        return all(self.claimed_box and are_near([corner], [self.claimed_box], CLAIM_SLACK) for corner in corners)


def describe(tile: PlannedTile, settings: Settings, folder: str, excerpts: dict[str, Excerpt]) -> None:
    """Fills the tile in, or gives it its error. `excerpts` are those of remote tiles, and are kept up to date."""
    try:
        with _opened(tile.path, excerpts.get(tile.path)) as file:
            tile.size, tile.stamp = file.size, file.stamp
            head = read_head(file)
            _place(tile, file, head, settings)  # first, so that a file which is cut short still has a place
            if tile.is_remote:
                excerpt = file if isinstance(file, Excerpt) else excerpt_of(file, head, _is_named_copc(tile.name))
                header, is_copc = read_header(excerpt.read, excerpt.size), excerpt.is_copc
                excerpts |= {str(tile.path): excerpt} if excerpt.stamp else {}
            else:
                outline = Outline(*Outline.parts(file.read, file.size))
                header, is_copc = outline.header, _is_named_copc(tile.name) and outline.hierarchy is not None
            _place(tile, file, header, settings)  # an extended record may hold the CRS
        tile.points, tile.is_huge = header.count, is_huge(header, settings.huge_points)
        tile.crs.check_not_geocentric(header.middle)
        if tile.context:
            return
        tile.format = settings.format or ("laz" if header.compressed else "las")
        schema = Schema.of(header, settings.written_columns())
        check_point_format(tile.name, header, settings)
        tile.output = os.path.join(folder, _output_name(tile.name, is_copc, tile.format))
        tile.estimate = _estimate(header, tile.format, settings)
        if tile.format == "parquet":
            _choose_fields(tile, header, schema, settings.fields)
        else:
            schema.descriptors()
            tile.notes += _shadowed_dimensions(schema)
    except (TileError, OSError) as error:
        tile.error = str(error) if isinstance(error, TileError) else f"It cannot be read: {error.strerror}. Try again."


def _opened(path: str, known: Excerpt | None) -> AbstractContextManager[InputFile]:
    unchanged = known and (status := store_for(path).stat(path)) and status.stamp == known.stamp
    return nullcontext(known) if known and unchanged else store_for(path).open(path)


def _place(tile: PlannedTile, file: InputFile, header: Header, settings: Settings) -> None:
    """Notes where the tile claims to be, and makes it context if that is outside the job's bounds."""
    tile.crs = read_crs(header, settings.units)
    tile.claimed_box = _claimed_box(header, tile.crs)
    first = [tile.in_metres(point * 2)] if (point := first_point(file, header)) else []
    tile.header_fits = tile.claims(first)
    if settings.bounds and (tile.outside or not tile.context):
        places = [tile.claimed_box] if tile.claimed_box and tile.header_fits and header.count else first
        tile.context = tile.outside = not are_near(places, [tile.in_metres(settings.bounds)], 0)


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


def _is_named_copc(name: str) -> bool:
    return name.lower().endswith(".copc.laz")


def _output_name(name: str, is_copc: bool, format: str) -> str:
    old = next((suffix for suffix in TILE_SUFFIXES if name.lower().endswith(suffix)), "")
    stays_copc = format == "laz" and is_copc
    new = old if stays_copc else f".{format}"
    return name if new == old else name[: len(name) - len(old)] + new


def _estimate(header: Header, format: str, settings: Settings) -> int:
    row_bytes = sum(column.dtype.itemsize for column in settings.written_columns())
    if isinstance(settings.purpose, Sampling):
        return min(header.count, USUAL_CLASSES * settings.purpose.per_class) * (header.record_length + row_bytes)
    plain, values = header.count * header.record_length, header.count * row_bytes / 4
    if format == "las":
        return plain + header.count * row_bytes
    old = 2 * LAZ_SHARE * plain if format == "parquet" else header.file_size if header.compressed else LAZ_SHARE * plain
    return int(old + values * np.interp(mantissa_bits(settings.precision), MANTISSA_BITS, VALUE_BYTES))
