"""A layout that a sweep can begin on before every tile is located, because it takes the headers at their word.

Each tile's task is confirmed once the tiles around it are located. Its output is still provisional: a tile that is
located later may have points where its header claims none. With every tile located, the guess is simply right.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..formats.provenance import Provenance
from ..tiles.footprints import Footprint, borders, grown, hull, lies_within
from ..tiles.location import Location
from ..tiles.task import TileTask
from .layout import Layout, lay_out
from .plan import Plan
from .survey import Found
from .tile import CLAIM_SLACK

MOST_SHARED = 0.5  # of its box, that other headers may claim as well; tiles with buffers share less
STRETCH = 10  # more than any projection stretches a tile's reach


class Guess:
    def __init__(self, plan: Plan, layout: Layout, found: Found) -> None:
        """`found` has the tiles that are really located, and grows as the sweep locates the others."""
        self._plan, self.layout, self._found = plan, layout, found
        self.is_certain = layout.survey.readable <= found.keys()
        self._other_outputs = [(path, made) for path, made in plan.other_outputs.items() if made.footprint]
        self._their_boxes = np.reshape([hull(np.array(made.footprint)) for _, made in self._other_outputs], (-1, 4))

    def _around(self, number: int) -> list[int]:
        return [number, *self.layout.near.get(number, ())]

    def surely_kept(self) -> list[int]:
        """The tiles whose outputs are up to date, whatever the sweep finds around the others."""
        whole = (number for number, marks in self.layout.kept.items() if not marks)
        return [number for number in whole if all(other in self._found for other in self._around(number))]

    def to_cut_before(self, number: int) -> list[int]:
        """Its neighbours, and the tiles that have to be located before its task can be confirmed."""
        readable = self.layout.survey.readable
        unlocated = [other for other in self._around(number) if other in readable and other not in self._found]
        return [*self.layout.neighbours[number], *unlocated]

    def location(self, number: int) -> Location:
        return self._found.get(number) or Location("", self.layout.survey.footprints[number])

    def halo_footprint(self, number: int) -> Footprint:
        """What its neighbours cut their strips around."""
        return grown(self.layout.tasks[number].halo_footprint, 0 if self.is_certain else CLAIM_SLACK)

    def confirm(self, numbers: Sequence[int]) -> dict[int, tuple[TileTask, list[int]]]:
        """The task and neighbours of each tile for which the right strips were cut. The others are left for later."""
        if self.is_certain:
            return {number: (self.layout.tasks[number], self.layout.neighbours[number]) for number in numbers}
        return {
            number: (task, neighbours)
            for number, task, neighbours in self._lay_out_alone(numbers)
            if set(neighbours) <= set(self.layout.neighbours[number])
            and lies_within(task.halo_footprint, self.halo_footprint(number))
        }

    def _lay_out_alone(self, wanted: Sequence[int]) -> Iterable[tuple[int, TileTask, list[int]]]:
        """As a job of only these tiles would, with those around them as context."""
        tiles, survey, with_output = self._plan.tiles, self.layout.survey, set(wanted)
        numbers = sorted(with_output.union(survey.placeless, *map(self._around, wanted)))
        part = replace(
            self._plan,
            tiles=[tiles[n] if n in with_output else replace(tiles[n], output=None) for n in numbers],
            other_outputs=self._other_outputs_around(numbers),
        )
        found = {place: self._found[number] for place, number in enumerate(numbers) if number in self._found}
        layout = lay_out(part, found, survey.past_digests)
        for place, task in layout.tasks.items():
            yield numbers[place], task, [numbers[other] for other in layout.neighbours[place]]

    def _other_outputs_around(self, numbers: list[int]) -> dict[str, Provenance]:
        """A folder may hold a whole country's outputs, which would make each small layout slow."""
        survey = self.layout.survey
        boxes = [box for number in numbers for box in survey.footprints[number]]
        if not boxes or not self._other_outputs:
            return {}
        around, theirs = hull(np.array(grown(boxes, STRETCH * survey.reach))), self._their_boxes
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
