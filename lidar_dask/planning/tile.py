"""What a plan knows of one tile from its name and its header."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import TileError
from ..formats.crs import Identity, read_crs
from ..formats.extra_bytes import Schema
from ..formats.fields import Fields, field_types
from ..formats.header import read_header
from ..formats.provenance import Neighbour, Provenance
from ..formats.source import Outline
from ..spec.recipe import Recipe
from ..spec.settings import Settings
from ..storage import store_for

INPUT_SUFFIXES = (".copc.laz", ".laz", ".las")
MANTISSA_BITS, VALUE_BYTES = (1, 10, 23), (1.0, 2.2, 3.3)  # a compressed value at most, on real surveys
LAZ_SHARE = 0.25  # of the plain size


@dataclass
class PlannedTile:
    path: str
    context: bool
    output: str | None = None
    format: str = ""
    points: int = 0
    estimate: int = 0  # bytes of output
    claimed_box: list[float] | None = None  # the header's, in metres
    crs: Identity = field(default_factory=Identity)
    frame: dict[str, Any] | None = None  # for the report: how its coordinates become metres
    fields: Fields = field(default_factory=list)
    existing: Provenance | None = None  # of a whole output, made with these settings, that may be kept
    old_neighbours: list[Neighbour] = field(default_factory=list)  # of its present output, kept or not
    error: str | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def describe(tile: PlannedTile, settings: Settings, recipe: Recipe, folder: str) -> None:
    """Fills the tile in, or gives it its error."""
    try:
        with store_for(tile.path).open(tile.path) as file:
            # Where it claims to be is read first, so that a file which is cut short still has a place.
            header = read_header(file.read, file.size, tail=False)
            metres = read_crs(header, settings.units).unit[0]
            tile.claimed_box = [value * metres for value in header.bounds]
            outline = Outline(*Outline.parts(file.read, file.size))
        header = outline.header
        tile.points, tile.crs = header.count, read_crs(header, settings.units).identity
        if tile.context:
            return
        tile.format = settings.format or ("laz" if header.compressed else "las")
        schema = Schema.of(header, recipe.columns)
        tile.output = os.path.join(folder, _output_name(tile.name, outline, tile.format))
        tile.estimate = _estimate(outline, tile.format, recipe)
        if tile.format == "parquet":
            tile.fields = field_types(header, schema)
        else:
            schema.descriptors()
    except (TileError, OSError) as error:
        tile.error = str(error) if isinstance(error, TileError) else f"It cannot be read: {error.strerror}. Try again."


def _output_name(name: str, outline: Outline, format: str) -> str:
    old = next((suffix for suffix in INPUT_SUFFIXES if name.lower().endswith(suffix)), "")
    stays_copc = format == "laz" and old == ".copc.laz" and outline.hierarchy is not None
    new = old if stays_copc else f".{format}"
    return name if new == old else name[: len(name) - len(old)] + new


def _estimate(outline: Outline, format: str, recipe: Recipe) -> int:
    header = outline.header
    plain, values = header.count * header.record_length, header.count * len(recipe.columns)
    if format == "las":
        return plain + 4 * values
    old = 2 * LAZ_SHARE * plain if format == "parquet" else header.file_size if header.compressed else LAZ_SHARE * plain
    return int(old + values * np.interp(recipe.mantissa_bits, MANTISSA_BITS, VALUE_BYTES))
