"""A job's layout from what the headers claim, which lets it begin before every tile is located.

What is made on a guess is provisional: a tile that is located later may have points where its header claims none.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..formats.provenance import Provenance
from ..tiles.footprints import borders, grown, hull, main_box
from ..tiles.location import Location
from ..tiles.task import TileTask
from .adjacency import find_adjacency
from .area import Found
from .layout import Layout, lay_out
from .plan import Plan
from .survey import Survey

MOST_SHARED = 0.5  # of its box, that other headers may claim as well; tiles with buffers share less
STRETCH = 10  # more than any projection stretches a tile's reach


class Guess:
    def __init__(self, plan: Plan, guessed: Found, found: Found, cached_digests: Mapping[str, str]) -> None:
        """`found` grows as tiles are located. `guessed` also has the others, where they are presumed to be."""
        self._plan, self.found, self._cached_digests = plan, found, cached_digests
        self._survey = survey = Survey(plan, guessed, cached_digests)
        self.layout, self.footprints = lay_out(plan, guessed, cached_digests), survey.footprints
        self._near = find_adjacency(survey, plan.settings.join_datums).near if plan.settings.halo else {}
        # For each tile to do, the readable ones that must be located before it can be laid out.
        self.near = {n: [other for other in self._near.get(n, ()) if other in guessed] for n in self.layout.tasks}
        self.kept = [  # on more than a guess
            number
            for number, marks in self.layout.kept.items()
            if not marks and all(other in found for other in (number, *self._near.get(number, ())))
        ]
        self._other_outputs = list(plan.other_outputs.items())
        self._their_boxes = np.reshape([main_box(made.footprint) for _, made in self._other_outputs], (-1, 4))

    def lay_out(self, wanted: Sequence[int]) -> Layout:
        """As a job of these tiles alone would, with those around them as context."""
        tiles, own = self._plan.tiles, set(wanted)
        numbers = sorted(own.union(self._survey.placeless, *(self._near.get(number, ()) for number in own)))
        part = replace(
            self._plan,
            tiles=[tiles[n] if n in own else replace(tiles[n], output=None) for n in numbers],
            other_outputs=self._other_outputs_around(numbers),
        )
        found = {place: self.found[number] for place, number in enumerate(numbers) if number in self.found}
        layout = lay_out(part, found, self._cached_digests)
        return Layout(
            {numbers[place]: location for place, location in layout.locations.items()},
            {numbers[place]: task for place, task in layout.tasks.items()},
            {numbers[place]: [numbers[other] for other in others] for place, others in layout.neighbours.items()},
        )

    def _other_outputs_around(self, numbers: list[int]) -> dict[str, Provenance]:
        """A folder may hold a whole country's."""
        boxes = [box for number in numbers for box in self.footprints[number]]
        if not boxes or not self._other_outputs:
            return {}
        around, theirs = hull(np.array(grown(boxes, STRETCH * self._survey.reach))), self._their_boxes
        meet = (theirs[:, :2] <= around[2:]).all(axis=1) & (theirs[:, 2:] >= around[:2]).all(axis=1)
        return dict(self._other_outputs[at] for at in np.flatnonzero(meet))


def overlapping_claims(plan: Plan, among: Iterable[int]) -> set[int]:
    """The tiles whose headers claim much that others do too, as those of flight lines. A box says little of them."""
    numbers = np.array(
        [number for number in among if plan.tiles[number].claimed_box and plan.tiles[number].points], int
    )
    boxes = np.reshape([plan.tiles[number].claimed_box for number in numbers], (-1, 4))
    pairs = borders(boxes[:, None].tolist(), 0)
    shared = (boxes[pairs, 2:].min(axis=1) - boxes[pairs, :2].max(axis=1)).clip(0).prod(axis=1)
    in_all = np.bincount(pairs.ravel(), np.repeat(shared, 2), len(boxes))
    return set(numbers[in_all > MOST_SHARED * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)].tolist())


def presumed(plan: Plan, number: int, known: Location | None) -> Location:
    """A tile is taken to be as it was, unless its stamp has changed. Its path stands for an unknown digest."""
    tile = plan.tiles[number]
    if known and not (known.stamp and tile.stamp and known.stamp != tile.stamp):
        return known
    return Location(tile.path, [tile.claimed_box] if tile.claimed_box and tile.points else [])


def makes_the_same(done: TileTask, task: TileTask) -> bool:
    """Whether a provisional task has made the output that the final one would."""
    return (
        (done.neighbours, done.missing) == (task.neighbours, task.missing)
        and (done.corrections, done.overlaps) == (task.corrections, task.overlaps)
        and all(box in done.halo_footprint for box in task.halo_footprint)
    )
