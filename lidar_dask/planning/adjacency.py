"""Which tiles of a job lie within reach of each other, and which of those are neighbours."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..formats.crs import Relation
from ..formats.crs.decision import ASSUMED
from ..tiles.footprints import Footprint, borders, hull, main_box
from .survey import Survey

SMALLEST_OVERLAP = 0.05  # metres; tiles that only touch can seem to overlap by a step of their grid
SPOT_METRES = 0.1
Spot = tuple[float, float]


@dataclass
class Adjacency:
    halo_footprints: list[Footprint]  # for each tile, what its neighbours cut their strips around
    near: dict[int, dict[int, Relation]] = field(default_factory=lambda: defaultdict(dict))  # readable or not
    strays: dict[Spot, list[int]] = field(default_factory=dict)  # spots at which several tiles have a stray point
    overlapping: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # those that share its area

    def has_overlap(self, tiles: list[int]) -> bool:
        return any(number in self.overlapping and not self.overlapping[number].isdisjoint(tiles) for number in tiles)


def find_adjacency(survey: Survey, join_datums: bool) -> Adjacency:
    """Stray points that several tiles have at one spot, as zeroed records are, do not make those tiles neighbours."""
    strays, count = _shared_strays(survey.footprints), len(survey.tiles)
    footprints = list(survey.footprints)
    for owners in strays.values():
        for number, stray in owners:
            footprints[number] = [box for box in footprints[number] if box is not stray]
    found = Adjacency([survey.on_the_map(number, boxes) for number, boxes in enumerate(footprints)])
    found.strays = {spot: list(dict(owners)) for spot, owners in strays.items()}
    groups, pairs = list(strays.values()), []
    spots = [[hull(np.array([stray for _, stray in owners])).tolist()] for owners in groups]
    for one, other in borders(found.halo_footprints + spots, survey.reach).tolist():
        if other < count:
            pairs.append((one, other))
        elif one < count:  # the spot is among a tile's real points, whose neighbourhoods it does change
            for owner, stray in groups[other - count]:
                found.halo_footprints[owner] = [*found.halo_footprints[owner], *survey.on_the_map(owner, [stray])]
                pairs += [(one, owner)] * (owner != one)
    for one, other in (*pairs, *_near_in_other_units(survey)):
        relation = survey.tiles[one].crs.relation_to(survey.tiles[other].crs)
        relation = Relation.SAME if join_datums and relation == Relation.OTHER_DATUM else relation
        found.near[one][other] = found.near[other][one] = relation
    for one, other in borders(footprints, -SMALLEST_OVERLAP).tolist():
        found.overlapping[one].add(other)
    return found


def _shared_strays(footprints: list[Footprint]) -> dict[Spot, list[tuple[int, list[float]]]]:
    """At each spot, the tiles with their boxes there. Each tile has rounded the spot to its own grid."""
    owners = defaultdict(list)
    for number, boxes in enumerate(footprints):
        for box in boxes if len(boxes) > 1 else ():
            if box[:2] == box[2:] and box is not main_box(boxes):
                owners[round(box[0] / SPOT_METRES) * SPOT_METRES, round(box[1] / SPOT_METRES) * SPOT_METRES].append(
                    (number, box)
                )
    return {spot: found for spot, found in owners.items() if len(dict(found)) > 1}


def _near_in_other_units(survey: Survey) -> Iterator[tuple[int, int]]:
    """A tile that has lost its CRS is taken for metres, and so seems far from its neighbours in feet."""
    tiles = survey.tiles
    assumed = [number for number, tile in enumerate(tiles) if tile.crs.source == ASSUMED]
    for unit in {tile.crs.unit[0] for tile in tiles} - {1.0} if assumed else ():
        declared = [number for number, tile in enumerate(tiles) if tile.crs.unit[0] == unit]
        footprints = [(np.array(survey.footprints[number]) * unit).tolist() for number in assumed]
        for one, other in borders(footprints + [survey.footprints[n] for n in declared], survey.reach).tolist():
            if one < len(assumed) <= other:
                yield assumed[one], declared[other - len(assumed)]
