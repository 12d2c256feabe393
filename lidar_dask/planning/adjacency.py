"""Which tiles of a job are each other's neighbours."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from ..tiles.footprints import Footprint, borders
from .tile import PlannedTile

ByTile = dict[int, list[int]]


@dataclass(frozen=True)
class Adjacency:
    """For each tile, the others within reach of it."""

    neighbours: ByTile = field(default_factory=lambda: defaultdict(list))  # those that give it a halo
    overlapping: ByTile = field(default_factory=lambda: defaultdict(list))  # the neighbours that share its area
    unreadable: ByTile = field(default_factory=lambda: defaultdict(list))
    foreign: ByTile = field(default_factory=lambda: defaultdict(list))  # in another CRS


def find_adjacency(
    tiles: list[PlannedTile], footprints: list[Footprint], readable: Container[int], reach: float
) -> Adjacency:
    found = Adjacency()
    pairs, overlaps = borders(footprints, reach)
    for pair, overlap in zip(pairs.tolist(), overlaps.tolist(), strict=True):
        for one, other in (pair, pair[::-1]):
            if not tiles[one].crs.may_border(tiles[other].crs):
                found.foreign[one].append(other)
            elif other not in readable:
                found.unreadable[one].append(other)
            else:
                found.neighbours[one].append(other)
                if overlap:
                    found.overlapping[one].append(other)
    return found
