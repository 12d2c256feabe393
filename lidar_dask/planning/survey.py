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
Found = Mapping[int, Location | None]  # every tile that can be read, with None for one that did not need locating
PastDigests = Mapping[str, Container[str]]  # by path, those that earlier jobs found there


class Survey:
    def __init__(self, plan: Plan, found: Found, past_digests: PastDigests) -> None:
        self.tiles, self.readable = plan.tiles, set(found)
        self.locations = {number: location for number, location in found.items() if location}
        self.reach = plan.product.recipe.halo_reach
        self.past_digests = past_digests
        outputs = [*plan.other_outputs.values(), *(tile.previous for tile in plan.tiles if tile.previous)]
        self._past_footprints = {made.input["digest"]: made.footprint for made in outputs}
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

        Surveys reuse names. So a namesake is that tile only if its path once had that tile's content, or it lies in
        that tile's place. `coexisted` are the names and digests of tiles that were there together with the old one.
        They do not replace it, whether they have been renamed or edited since.
        """
        place = self._past_footprints.get(digest or "") or ([box] if box else [])
        for number in self._by_name.get(name, ()):
            if number != beside and (self._once_had(number, digest, beside) or self._lies_in(number, place, coexisted)):
                return True
        return bool(place) and all(self._is_covered(part, name, coexisted) for part in place)

    def _once_had(self, number: int, digest: str | None, beside: int) -> bool:
        """A mark has no digest. A namesake in the marked tile's folder is taken to be the tile that it lacks."""
        tile = self.tiles[number]
        if digest is None:
            return os.path.dirname(tile.path) == os.path.dirname(self.tiles[beside].path)
        return digest == _made_from(tile) or digest in self.past_digests.get(tile.path, ())

    def _lies_in(self, number: int, place: Footprint, coexisted: Container[str]) -> bool:
        """It may have grown or shrunk since. A place that is not known could be anywhere."""
        now = self.footprints[number]
        if not place or self.named[number]["digest"] in coexisted:
            return not place
        return max(covered_share(place, now), covered_share(now, place)) > MOSTLY

    def _is_covered(self, box: list[float], name: str, coexisted: Container[str]) -> bool:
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
        return owners, np.reshape([box for location in self.locations.values() for box in location.footprint], (-1, 4))


def names_and_digests(tiles: list[Neighbour]) -> set[str]:
    return {word for tile in tiles for word in (tile["name"], tile["digest"])}


def _made_from(tile: PlannedTile) -> str | None:
    return tile.previous.input["digest"] if tile.previous else None


def _likely_place(tile: PlannedTile, earlier: dict[str, Footprint]) -> Footprint:
    """Of a tile whose points were not seen: where its header says, or else where its last output does."""
    if tile.claimed_box:
        return [tile.claimed_box]
    return tile.previous.footprint if tile.previous else earlier.get(tile.name, [])
