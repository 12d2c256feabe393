"""What runs on the workers. A tile's failure is a result, so that it never takes other tiles with it."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from distributed import get_worker

from .. import text, tile
from ..catalog import Footprint
from ..errors import OutputError, RequestError, TileError
from ..halo import Place
from ..meter import Meter
from ..pipeline import Pipeline
from ..settings import Settings
from .monitor import TOPIC
from .workers import DEVICE_VARIABLE, wait_until_settled

PAUSES = (0.2, 1.0, 4.0)  # seconds before each further try after an input or output error
RUINED_STATUS = 70


@dataclass
class Outcome:
    value: Any = None
    error: str | None = None
    stops_job: bool = False
    meter: Meter = field(default_factory=Meter)
    worker: str = ""
    engine: str = ""
    lenders: dict[int, "Outcome"] = field(default_factory=dict)  # how their strips were cut, without the strips

    def __sizeof__(self) -> int:
        """For Dask, which weighs it when placing tasks."""
        parts = self.value.values() if isinstance(self.value, dict) else [self.value]
        return 1000 + sum(getattr(part, "nbytes", 0) for part in parts)


@lru_cache(maxsize=16)
def _pipeline(settings: Settings) -> Pipeline:
    return Pipeline(settings)


def _attempt(settings: Settings, work: Callable[[Pipeline, Meter], Any]) -> Outcome:
    worker = get_worker()
    wait_until_settled(worker)
    device = os.environ.get(DEVICE_VARIABLE, "auto") if settings.device == "auto" else settings.device
    outcome = Outcome(worker=worker.address)
    try:
        pipeline = _pipeline(replace(settings, device=device, tiles_in_flight=worker.state.nthreads))
    except RequestError as error:
        return replace(outcome, error=str(error), stops_job=True)
    outcome.engine = pipeline.engine.name
    for pause in (*PAUSES, None):
        try:
            outcome.value, outcome.error = work(pipeline, outcome.meter), None
        except (TileError, RequestError, OutputError) as error:
            outcome.error, outcome.stops_job = str(error), isinstance(error, OutputError)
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
            if pipeline.engine.is_ruined():
                os._exit(RUINED_STATUS)  # the nanny starts a new worker, and the scheduler runs the tile again
            raise
        break
    return outcome


def locate(settings: Settings, path: str, known: Place | None) -> Outcome:
    return _attempt(settings, lambda pipeline, meter: tile.locate(pipeline, meter, path, known))


def lend(settings: Settings, path: str, place: Place, wants: dict[int, Footprint]) -> Outcome:
    return _attempt(settings, lambda pipeline, meter: tile.lend(pipeline, meter, path, place, wants))


def pick(numbers: list[int], loan: Outcome) -> Outcome:
    """Some tiles' strips out of a lender's. Its figures go with the first parcel."""
    strips = loan.value or {}
    meter = loan.meter if next(iter(strips), None) in numbers else Meter()
    return replace(loan, value={number: strips[number] for number in numbers if number in strips}, meter=meter)


def enrich(
    settings: Settings, job: str, number: int, order: tile.Order, lenders: list[int], *loans: Outcome
) -> Outcome:
    """Its value is None if the tile's present output is better than the one that could be made."""
    get_worker().log_event(TOPIC, {"job": job, "running": number})
    lost = [other["name"] for other, loan in zip(order.neighbours, loans, strict=True) if loan.error]
    lent = [other for other, loan in zip(order.neighbours, loans, strict=True) if not loan.error]
    order = replace(order, neighbours=lent, missing=order.missing + lost)
    strips = [loan.value[number] for loan in loans if number in loan.value]
    if set(lost) & set(order.relies_on):
        outcome = Outcome()
        outcome.meter.notes.append(f"Kept: its output was made with {text.some(lost)}, which now fails.")
    else:
        outcome = _attempt(settings, lambda pipeline, meter: tile.enrich(pipeline, meter, order, strips))
    outcome.lenders = {
        lender: replace(loan, value=None)
        for lender, loan in zip(lenders, loans, strict=True)
        if loan.error or (loan.meter.spans and next(iter(loan.value)) == number)
    }
    return outcome
