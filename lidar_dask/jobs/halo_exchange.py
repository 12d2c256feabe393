"""Hands border strips from the worker that cut them to the worker that needs them.

One task cuts the strips for all of a tile's neighbours. As a Dask dependency, all of them would go to each neighbour.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

from distributed import Worker

from ..cluster import compat
from ..cluster.compat import Key
from ..cluster.scheduler_plugin import Holders
from ..machine.metrics import Meter
from .outcome import Outcome
from .tile_file import TileFile

OPERATION = "lidar_dask_strips"
ANSWER_SECONDS = 20


@dataclass(frozen=True)
class HeldStrips:
    """The task whose result holds a tile's strips, and what it takes to cut them again if that is lost."""

    key: Key
    file: TileFile
    digest: str


def offer(worker: Worker) -> None:
    """From now on, the worker answers `fetch`."""

    def strips(keys: list[Key], number: int) -> dict[int, Outcome]:
        held = compat.held_results(worker, keys).values()
        return {tile: strip_for(number, cut) for cuts in held for tile, cut in cuts.items() if _gives(cut, number)}

    compat.offer_on_worker(worker, OPERATION, strips)


def _gives(cut: Outcome, number: int) -> bool:
    """A task cuts several tiles, of which only some may be this one's neighbours."""
    return bool(cut.error) or number in cut.value.strips


def strip_for(number: int, cut: Outcome) -> Outcome:
    """One neighbour's strip, or None, out of all that a task cut."""
    return replace(cut, meter=Meter(), retries=[]) if cut.error else Outcome(cut.value.strips.get(number))


def without_strips(cut: Outcome) -> Outcome:
    """What the driver learns of the task."""
    return replace(cut, value=cut.value and cut.value._replace(strips={}))


def fetch(worker: Worker, holders: Holders, number: int) -> dict[int, Outcome]:
    """From a task: the strips for tile `number`, by the tile that they were cut from.

    Those that no worker can give now, as after a death, are left out.
    """
    keys = defaultdict(list)
    for key, addresses in holders.items():
        if addresses:
            keys[addresses[0]].append(key)
    answers = compat.call_workers(worker, OPERATION, {at: (keys[at], number) for at in keys}, ANSWER_SECONDS)
    return {neighbour: strip for answer in answers for neighbour, strip in answer.items()}
