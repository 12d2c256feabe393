"""A job's tiles once they are located, and whether they stand in for a tile that an earlier job knew."""

import os
from collections import defaultdict
from collections.abc import Container, Mapping
from functools import cached_property

import numpy as np

from ..formats.provenance import Missing, Neighbour
from ..tiles.footprints import Footprint, covered_share, grown, main_box
from ..tiles.location import Location
from .plan import Plan
from .tile import PlannedTile

WHOLLY = 1 - 1e-6  # of a box's area, allowing for rounding
MOSTLY = 0.5


class Survey:
    def __init__(self, plan: Plan, found: Mapping[int, Location | None], cached_digests: Mapping[str, str]) -> None:
        """`found` has the tiles that can be read, with None for one that did not need locating."""
        self.tiles, self.readable = plan.tiles, found.keys()
        self.locations = {number: location for number, location in found.items() if location}
        self.reach = plan.settings.recipe().halo_reach
        self._cached_digests = cached_digests
        earlier = {made.input["name"]: made.footprint for made in plan.other_outputs.values()}
        self.footprints = [
            self.locations[number].footprint if number in self.locations else _likely_place(tile, earlier)
            for number, tile in enumerate(self.tiles)
        ]
        self.named = {
            number: Neighbour(name=self.tiles[number].name, digest=location.digest, box=main_box(location.footprint))
            for number, location in self.locations.items()
        }
        self.placements = {
            number: self.tiles[number].crs.at(self.named[number]["box"] if location.footprint else None)
            for number, location in self.locations.items()
        }
        self.by_digest = {location.digest: number for number, location in self.locations.items()}
        self._by_name = defaultdict(list)
        for number, named in self.named.items():
            self._by_name[named["name"]].append(number)

    @cached_property
    def placeless(self) -> list[int]:
        """The unreadable tiles that could lie anywhere."""
        return [number for number, boxes in enumerate(self.footprints) if not boxes and number not in self.readable]

    def as_missing(self, number: int) -> Missing:
        footprint = self.footprints[number]
        return Missing(self.tiles[number].name, main_box(footprint) if footprint else None)

    def on_the_map(self, number: int, footprint: Footprint) -> Footprint:
        """The footprint, grown by what the projection adds to the tile's reach, which is in metres on the ground."""
        scale = max(self.placements[number].scale) if number in self.placements else 1
        return grown(footprint, self.reach * max(scale - 1, 0))

    def stands_in_for(
        self, name: str, digest: str | None, box: list[float] | None, beside: int, coexisted: Container[str]
    ) -> bool:
        """Whether the job has a later state of a tile that lay beside one of its own, or others in all of its place.

        A name alone proves nothing, since surveys reuse names. `coexisted` are the names and digests of tiles that
        were there together with it. They do not replace it, whether they have been renamed or edited since.
        """
        for number in self._by_name.get(name, ()):
            if number == beside:
                continue
            tile = self.tiles[number]
            signs = (
                os.path.dirname(tile.path) == os.path.dirname(self.tiles[beside].path),
                digest is None or digest in (self._cached_digests.get(tile.path), _made_from(tile)),
                box is None or covered_share([box], self.footprints[number]) > MOSTLY,
            )
            if sum(signs) >= 2:
                return True
        if box is None:
            return False
        numbers, boxes = self._all_boxes
        meet = (boxes[:, :2] <= box[2:]).all(axis=1) & (boxes[:, 2:] >= box[:2]).all(axis=1)
        others = {at: self.named[numbers[at]] for at in np.flatnonzero(meet)}
        new = [
            at
            for at, other in others.items()
            if other["digest"] not in coexisted and (other["name"] == name or other["name"] not in coexisted)
        ]
        return covered_share([box], boxes[new].tolist()) >= WHOLLY

    @cached_property
    def _all_boxes(self) -> tuple[list[int], np.ndarray]:
        owners = [number for number, location in self.locations.items() for _ in location.footprint]
        return owners, np.reshape([box for own in self.locations.values() for box in own.footprint], (-1, 4))


def names_and_digests(tiles: list[Neighbour]) -> set[str]:
    return {word for tile in tiles for word in (tile["name"], tile["digest"])}


def _made_from(tile: PlannedTile) -> str | None:
    return tile.previous.input["digest"] if tile.previous else None


def _likely_place(tile: PlannedTile, earlier: dict[str, Footprint]) -> Footprint:
    """Of a tile whose points were not seen: where its header says, or else where its last output does."""
    if tile.claimed_box:
        return [tile.claimed_box]
    return tile.previous.footprint if tile.previous else earlier.get(tile.name, [])
