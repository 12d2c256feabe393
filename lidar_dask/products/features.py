"""The product of `submit`: each tile again, with its features as new columns."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from .. import text
from ..errors import RequestError
from ..formats.extra_bytes import Schema
from ..formats.fields import Fields
from ..formats.header import Header
from ..formats.provenance import Provenance
from ..planning.product import Product
from ..planning.tile import PlannedTile
from ..spec.recipe import mantissa_bits
from ..spec.url import TILE_SUFFIXES
from ..tiles.output import Output
from ..tiles.reader import InputTile
from . import parquet_table
from .point_file import PointFile

MANTISSA_BITS, VALUE_BYTES = (1, 10, 23), (1.0, 2.2, 3.3)  # a compressed value at most, on real surveys
LAZ_SHARE = 0.25  # of the plain size
NORMALS = ("normal_x", "normal_y", "normal_z")


@dataclass(frozen=True)
class Features(Product):
    command = "submit"
    suffixes = (".las", ".laz", ".parquet")

    def __post_init__(self) -> None:
        if self.settings.fields and self.settings.format != "parquet":
            raise RequestError("--fields is for Parquet: LAS and LAZ outputs keep every field. Add --format parquet.")

    def summary(self) -> str:
        return text.counted(len(self.columns), "column")

    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        tile.format = self.settings.format or ("laz" if header.compressed else "las")
        schema = Schema.of(header, self.columns)
        if tile.format == "parquet":
            parquet_table.choose_fields(tile, header, schema, self.settings.fields)
        else:
            schema.descriptors()  # which raises if a record cannot hold them all
            tile.notes += _shadowed_dimensions(schema)
        old = next((suffix for suffix in TILE_SUFFIXES if tile.name.lower().endswith(suffix)), "")
        new = old if tile.format == "laz" and is_copc else f".{tile.format}"
        return tile.name if new == old else tile.stem + new

    def for_tiles(self, tiles: list[PlannedTile]) -> Self:
        parquet_table.check_field_names(self.settings, {name for tile in tiles for name in tile.field_names})
        return self

    def estimate(self, tile: PlannedTile) -> int:
        plain = tile.points * tile.record_length
        new = tile.points * sum(column.dtype.itemsize for column in self.columns)
        if tile.format == "las":
            return plain + new
        old = 2 * LAZ_SHARE * plain if tile.format == "parquet" else tile.size if tile.is_laz else LAZ_SHARE * plain
        return int(old + new / 4 * np.interp(mantissa_bits(self.settings.precision), MANTISSA_BITS, VALUE_BYTES))

    @property
    def reads_other_outputs(self) -> bool:
        return self.settings.halo or self.settings.format == "parquet"

    def inspect_folder(self, tiles: list[PlannedTile], others: dict[str, Provenance]) -> tuple[Fields, list[str]]:
        if self.settings.format != "parquet":
            return [], []
        fields = parquet_table.job_fields(tiles, others, self)
        return fields, parquet_table.table_notes(tiles, others, self, fields)

    def output(self, tile: InputTile, format: str) -> Output:
        return PointFile(tile, format, self.columns)


def _shadowed_dimensions(schema: Schema) -> list[str]:
    """PDAL reads every spelling of a normal's component as one dimension. Other names it tells apart."""
    ours = {column.name for column in schema.columns}
    spellings = ((old.name, re.sub("^normal[ _-]?", "normal_", old.name.lower())) for old in schema.carried)
    return [
        f"The input's dimension {name!r} is kept, but PDAL takes it and {column} for one, and shows only the new "
        "values. laspy shows both."
        for name, column in spellings
        if column in ours and column in NORMALS
    ]
