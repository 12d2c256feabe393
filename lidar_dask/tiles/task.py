"""What is asked of a worker for one tile, and what it answers."""

from dataclasses import dataclass, field
from typing import Any

from ..formats.provenance import Neighbour, Provenance
from .footprints import Footprint
from .location import Location
from .reader import InputTile


@dataclass(frozen=True)
class TileTask:
    """One output to make."""

    path: str
    name: str
    output: str
    format: str
    settings: dict[str, Any]  # as recorded in the output
    location: Location | None = None  # None if the tile has no neighbours, and so was not located beforehand
    neighbours: list[Neighbour] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # tiles nearby that can give it no halo
    fields: list[list[str]] = field(default_factory=list)  # of a Parquet output
    relies_on: list[str] = field(default_factory=list)  # neighbours without which the present output is the better
    job: str | None = None

    def provenance(self, tile: InputTile, footprint: Footprint, engine: str) -> Provenance:
        source = {"name": self.name, "digest": tile.source.digest}
        return Provenance(self.settings, source, footprint, self.neighbours, self.missing, engine, self.fields)


@dataclass(frozen=True)
class TileResult:
    halo_points: int
    output_bytes: int
    decoder: str
    encoder: str
    footprint: Footprint
