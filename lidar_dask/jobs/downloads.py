"""The copies of remote tiles that a job's workers hold, kept within the job's scratch limit."""

from collections.abc import Callable, Container
from functools import partial

from distributed import Future

from ..planning.plan import Plan
from ..reporting.events import Step
from . import copies
from .copies import Input
from .outcome import Outcome
from .submitter import Task


def _nothing(download: Outcome) -> Outcome:
    """The tasks that read the copy tell of a failure to make it."""
    return Outcome()


class Downloads:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._held: dict[int, Future] = {}
        self.running: set[int] = set()
        self._bytes = 0  # of both

    def lacks(self, number: int) -> bool:
        return self._plan.tiles[number].is_remote and number not in self._held and number not in self.running

    def input(self, number: int) -> Input:
        tile = self._plan.tiles[number]
        return Input(tile.path, self._held[number].key if number in self._held else None, tile.size)

    @property
    def is_busy(self) -> bool:
        return len(self.running) >= self._plan.settings.downloads

    def make_room(self, number: int, in_use: Container[int], next_use: Callable[[int], float]) -> bool:
        """Gives up the copies that are needed last, until the tile fits. Returns whether it does."""
        room = self._plan.settings.scratch_limit - self._plan.tiles[number].size
        if self._bytes > room >= 0:
            spare = sorted((other for other in self._held if other not in in_use), key=next_use)
            while spare and self._bytes > room:
                self.release(spare.pop())
        return self._bytes <= room

    def start(self, number: int) -> Task:
        tile = self._plan.tiles[number]
        self.running.add(number)
        self._bytes += tile.size
        download = partial(copies.download, self._plan.settings, self.input(number))
        return Task(Step.DOWNLOAD, {number: download}, receipt=_nothing)

    def ended(self, number: int, outcome: Outcome) -> None:
        """If the task itself broke down there is no copy, and the tile's other tasks download it."""
        self.running.remove(number)
        if outcome.error:
            self._bytes -= self._plan.tiles[number].size
        else:
            self._held[number] = outcome.held

    def release(self, number: int) -> None:
        if number in self._held:
            self._held.pop(number).release()
            self._bytes -= self._plan.tiles[number].size

    def release_all(self, but: Container[int] = ()) -> None:
        for number in [number for number in self._held if number not in but]:
            self.release(number)
