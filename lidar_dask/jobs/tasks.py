"""What runs on the workers. A tile's failure is a result, so that it never takes other tiles with it."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from dask.typing import Key
from distributed import get_worker

from .. import text
from ..cluster import scheduler_plugin
from ..cluster.workers import DEVICE_VARIABLE, wait_until_settled
from ..compute.executor import Executor
from ..errors import OutputError, RequestError, TileError, UnseenError
from ..machine.metrics import Meter
from ..spec.settings import Settings
from ..tiles import pipeline
from ..tiles.footprints import Footprint
from ..tiles.halo import Location
from . import halo_exchange

PAUSES = (0.2, 1.0, 4.0)  # seconds before each further try after an input or output error
RUINED_STATUS = 70
CUT_AGAIN = "Its border strips were cut again: the worker that held them was lost, or could not be reached."


@dataclass
class Outcome:
    value: Any = None
    error: str | None = None
    stops_job: bool = False
    unseen: bool = False  # the worker found no such file
    meter: Meter = field(default_factory=Meter)
    worker: str = ""
    engine: str = ""
    lenders: dict[int, "Outcome"] = field(default_factory=dict)  # how their strips were cut, without the strips

    def __sizeof__(self) -> int:
        """For Dask, which counts it in a worker's memory."""
        parts = self.value.values() if isinstance(self.value, dict) else [self.value]
        return 1000 + sum(getattr(part, "nbytes", 0) for part in parts)


@dataclass(frozen=True)
class HeldStrips:
    """The task that holds a lender's strips, and what it takes to cut them again."""

    key: Key
    path: str
    digest: str


@lru_cache(maxsize=16)
def _executor(settings: Settings) -> Executor:
    return Executor(settings)


def _attempt(settings: Settings, work: Callable[[Executor, Meter], Any]) -> Outcome:
    worker = get_worker()
    wait_until_settled(worker)
    device = os.environ.get(DEVICE_VARIABLE, "auto") if settings.device == "auto" else settings.device
    outcome = Outcome(worker=worker.address)
    try:
        executor = _executor(replace(settings, device=device, tiles_in_flight=worker.state.nthreads))
    except RequestError as error:
        return replace(outcome, error=str(error), stops_job=True)
    outcome.engine = executor.engine.name
    for pause in (*PAUSES, None):
        try:
            outcome.value, outcome.error = work(executor, outcome.meter), None
        except (TileError, RequestError, OutputError) as error:
            outcome.error, outcome.stops_job = str(error), isinstance(error, OutputError)
            outcome.unseen = isinstance(error, UnseenError)
        except MemoryError as error:
            outcome.error = (
                f"Out of memory, even in smaller pieces ({error}). Lower --tiles-in-flight, or give more memory."
            )
        except OSError as error:
            outcome.error = f"Reading or writing failed: {error}. Check the disk, and run the same command again."
            if pause is not None:
                outcome.meter.notes.append(f"Tried again after an error of the file system ({error.strerror}).")
                time.sleep(pause)
                continue
        except Exception:
            if executor.engine.is_ruined():
                os._exit(RUINED_STATUS)  # the nanny starts a new worker, and the scheduler runs the tile again
            raise
        break
    return outcome


def locate(settings: Settings, path: str, known: Location | None) -> Outcome:
    return _attempt(settings, lambda executor, meter: pipeline.locate(executor, meter, path, known))


def lend(settings: Settings, path: str, place: Location, wants: dict[int, Footprint]) -> Outcome:
    offer_strips()
    return _attempt(settings, lambda executor, meter: pipeline.lend(executor, meter, path, place, wants))


def offer_strips() -> None:
    halo_exchange.offer(get_worker(), _pick)


def _pick(result: dict[int, Outcome], number: int) -> Outcome:
    """One tile's strip out of a lender's. Its figures go to the first."""
    (lent,) = result.values()
    strips = lent.value or {}
    return replace(lent, value=strips.get(number), meter=lent.meter if next(iter(strips), None) == number else Meter())


def borrow(
    settings: Settings, job: str, number: int, order: pipeline.TileTask, loans: dict[int, HeldStrips | Outcome]
) -> dict[int, Outcome] | Outcome:
    """Begins a tile, or returns why it may not.

    Gives, by lender, an outcome whose value is its strip, or None if it has no points there.
    """
    leave = scheduler_plugin.begin(
        get_worker(), job, number, [loan.key for loan in loans.values() if isinstance(loan, HeldStrips)]
    )
    if leave["stopped"]:
        return Outcome(error=leave["stopped"], stops_job=True)
    fetched = halo_exchange.fetch(get_worker(), leave["holders"], number)

    def cut_again(loan: HeldStrips) -> Outcome:
        assert order.place is not None
        again = lend(settings, loan.path, Location(loan.digest, []), {number: order.place.footprint})
        again.meter.notes.append(CUT_AGAIN)
        return _pick({0: again}, number)

    return {
        lender: (fetched.get(loan.key) or cut_again(loan)) if isinstance(loan, HeldStrips) else loan
        for lender, loan in loans.items()
    }


def receipts(borrowed: dict[int, Outcome]) -> dict[int, Outcome]:
    return {lender: replace(own, value=None) for lender, own in borrowed.items() if own.error or own.meter.spans}


def enrich(
    settings: Settings, job: str, number: int, order: pipeline.TileTask, loans: dict[int, HeldStrips | Outcome]
) -> Outcome:
    """Its value is None if the tile's present output is better than the one that could be made.

    `loans` are in the order of its neighbours. An outcome among them is a lender's failure.
    """
    borrowed = borrow(settings, job, number, order, loans)
    if isinstance(borrowed, Outcome):
        return borrowed
    lost = [other["name"] for other, own in zip(order.neighbours, borrowed.values(), strict=True) if own.error]
    lent = [other for other, own in zip(order.neighbours, borrowed.values(), strict=True) if not own.error]
    order = replace(order, neighbours=lent, missing=order.missing + lost)
    strips = [own.value for own in borrowed.values() if own.value is not None]
    if set(lost) & set(order.relies_on):
        outcome = Outcome()
        outcome.meter.notes.append(f"Kept: its output was made with {text.some(lost)}, which now fails.")
    else:
        outcome = _attempt(settings, lambda executor, meter: pipeline.enrich(executor, meter, order, strips))
    return replace(outcome, lenders=receipts(borrowed))
