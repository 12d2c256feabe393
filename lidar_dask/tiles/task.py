"""What is asked of a worker for one tile, and what it answers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..formats.provenance import COPIES_COUNTED, NO_COPIES, Missing, Neighbour, Provenance
from .footprints import Footprint
from .location import Location
from .output import AnyOutput
from .reader import InputTile

RASTER_MARGIN = 32  # metres


@dataclass(frozen=True)
class Fallback:
    """A tile's present output, which is out of date, but better than one that lacks a halo which it has."""

    relies_on: set[str]  # digests of the neighbours that must not fail
    missing: list[str]  # names of the tiles that it lacks a halo from


@dataclass(frozen=True)
class TileTask:
    """One output to make."""

    path: str
    name: str
    output: str
    format: str
    settings: dict[str, Any]  # as recorded in the output
    output_of: Callable[[InputTile, str], AnyOutput]  # the product's; it is given the tile and the format
    location: Location | None = None  # None if the tile has no neighbours, and so was not located beforehand
    neighbours: list[Neighbour] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)  # tiles nearby that can give it no halo
    fields: list[list[str]] = field(default_factory=list)  # that a Parquet output has
    halo_footprint: Footprint = field(default_factory=list)  # what its neighbours cut their strips around
    corrections: list[str] = field(default_factory=list)
    overlaps: bool = False  # whether it, or a neighbour, shares an area with another neighbour
    fallback: Fallback | None = None
    job: str | None = None

    @property
    def metres(self) -> float:
        """That the tile's points span along x or y, with a margin for the edges of rasters."""
        if not (self.location and self.location.footprint):
            return math.inf
        return float(np.ptp(np.reshape(self.location.footprint, (-1, 2)), axis=0).max()) + RASTER_MARGIN

    @property
    def neighbour_boxes(self) -> Footprint:
        return [other["box"] for other in self.neighbours]

    def provenance(self, tile: InputTile, footprint: Footprint, engine: str, has_copies: bool) -> Provenance:
        placement = tile.placement(footprint)
        return Provenance(
            settings=self.settings,
            input={"name": self.name, "digest": tile.source.digest},
            footprint=footprint,
            neighbors=self.neighbours,
            missing=[other.name for other in self.missing],
            engine=engine,
            fields=self.fields,
            missing_boxes=[other.box for other in self.missing],
            ground_scale=list(placement.scale) if placement.is_scaled else [],
            corrections=self.corrections,
            revisions=tile.recipe.revisions,
            copies=COPIES_COUNTED if has_copies else NO_COPIES if self.overlaps else "",
        )


@dataclass(frozen=True)
class TileResult:
    halo_points: int
    output_bytes: int
    decoder: str
    encoder: str
    footprint: Footprint
    withheld_points: int | None = None  # these two count those that are not ignored, if a feature needs heights
    noise_points: int | None = None
    water_points: int | None = None  # of water or a sea bed, if a feature needs heights and those are not ground
    has_heights: bool | None = None  # whether any point has one, if a feature needs heights
    class_points: dict[str, int] | None = None  # of a classified tile, by their class in the output
    overwritten_points: dict[str, int] | None = None  # by the class that they lost, if the job does not give that class
    confusion: list[list[int]] | None = None  # if it had labels: a row for each true class, a column for each predicted
    digest: str | None = None  # of the input, if it was not located beforehand


@dataclass(frozen=True)
class MappedResult(TileResult):
    output: str = ""  # which of its files the function's answer has gone to
