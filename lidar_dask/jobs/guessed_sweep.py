"""A sweep over tiles that nobody has located yet, so that each is read once before it is enriched.

One task locates a tile and cuts its strips, around the boxes that its neighbours' headers claim. A tile whose
points belie its header, or show it a neighbour that the headers did not, is left to the job's final layout.
"""

from collections.abc import Callable

from ..planning.guess import Guess
from ..planning.layout import Layout
from ..planning.plan import Plan
from ..planning.tile import CLAIM_SLACK
from ..planning.waves import part_of
from ..tiles.footprints import Footprint, grown, lies_within
from ..tiles.location import Location
from .copies import Input
from .schedule import Sweep


class GuessedSweep(Sweep):
    def __init__(self, plan: Plan, guess: Guess, input_of: Callable[[int], Input], numbers: list[int]) -> None:
        """Whoever runs it must add each location that it yields to those that `guess` has found."""
        self._guess, layout = guess, part_of(guess.layout, numbers)
        awaited = {
            number: [*neighbours, *(other for other in (number, *guess.near[number]) if other not in guess.found)]
            for number, neighbours in layout.neighbours.items()
        }
        super().__init__(plan, layout, input_of, awaited)

    def _location(self, number: int) -> Location:
        return self._guess.found.get(number) or Location("", self._guess.footprints[number])

    def _halo_footprint(self, number: int) -> Footprint:
        return grown(super()._halo_footprint(number), CLAIM_SLACK)

    def _confirm(self, numbers: list[int]) -> Layout:
        layout = self._guess.lay_out(numbers)
        as_guessed = [
            number
            for number, task in layout.tasks.items()
            if set(layout.neighbours[number]) <= set(self._layout.neighbours[number])
            and lies_within(task.halo_footprint, self._halo_footprint(number))
        ]
        return part_of(layout, as_guessed)
