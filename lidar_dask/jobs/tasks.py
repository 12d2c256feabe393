"""What runs on the workers: a tile's tasks, with their retries and their halo exchange."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from distributed import get_worker

from ..cluster import compat, scheduler_plugin
from ..cluster.workers import DEVICE_VARIABLE, wait_until_started
from ..compute.executor import Executor
from ..errors import FileNotVisibleError, OutputError, RequestError, TileError
from ..formats.provenance import Missing
from ..machine.metrics import Meter
from ..parts import division
from ..parts import pipeline as parts
from ..parts.pipeline import Part, PartResult
from ..planning.product import Product
from ..spec.recipe import Recipe
from ..spec.settings import Settings
from ..storage import RETRY_PAUSES
from ..tiles import pipeline
from ..tiles.footprints import Footprint
from ..tiles.location import Location
from ..tiles.output import FunctionError
from ..tiles.strips import Strip
from ..tiles.task import TileResult, TileTask
from . import halo_exchange, tile_file
from .halo_exchange import HeldStrips
from .outcome import Outcome
from .tile_file import TileFile

RUINED_STATUS = 70
CANCELLED = "the job was cancelled."
CUT_AGAIN = "Its border strips were cut again: the worker that held them was lost, or could not be reached."
KEPT = "Kept: the output has a halo from a tile that now fails, and would get a seam if it were redone."
Function = Callable[..., Outcome]
StripSources = dict[int, HeldStrips | Outcome]  # for each neighbour, where its strips are, or why it has none


def locate(product: Product, file: TileFile, known: Location | None) -> Outcome:
    return _attempt(product, file, pipeline.locate, file.path, known)


def cut_strips(
    product: Product, file: TileFile, location: Location, neighbours: dict[int, Footprint], cache: bool
) -> Outcome:
    halo_exchange.offer(get_worker())
    return _attempt(product, file, pipeline.cut_strips, file.path, location, neighbours, cache)


def enrich(product: Product, number: int, task: TileTask, sources: StripSources, file: TileFile) -> Outcome:
    """The value is None if the tile's present output is better than the one that could be made.

    `sources` are in the order of the task's neighbours.
    """
    assert task.job is not None
    holders = scheduler_plugin.begin(get_worker(), task.job, number, _keys(sources))
    if holders is None:  # if the driver itself halted the job, it has a reason already, which stands
        return Outcome(error=CANCELLED, stops_job=True)
    cuts = _fetch_strips(product, number, task, sources, holders)
    outcome = _without_failed(product, file, task, list(cuts.values()), pipeline.enrich, _strips_of(cuts))
    return replace(outcome, neighbours=_failures_and_costs(cuts))


def divide(product: Product, file: TileFile, task: TileTask, workers_a_tile: float) -> Outcome:
    return _attempt(product, file, division.divide, task, workers_a_tile)


def compute_part(
    product: Product, file: TileFile, number: int, task: TileTask, sources: StripSources, part: Part
) -> Outcome:
    holders = {key: scheduler_plugin.holders(get_worker(), key) for key in _keys(sources)}
    cuts = _fetch_strips(product, number, task, sources, holders)
    outcome = _attempt(product, file, parts.compute_part, task, part, _strips_of(cuts))
    return replace(outcome, neighbours=_failures_and_costs(cuts))


def join_parts(
    product: Product, file: TileFile, number: int, task: TileTask, cuts: list[Outcome], results: list[PartResult]
) -> Outcome:
    """The last step of a huge tile, in place of `enrich`. `cuts` say which of the task's neighbours failed."""
    assert task.job is not None
    if scheduler_plugin.begin(get_worker(), task.job, number, []) is None:
        return Outcome(error=CANCELLED, stops_job=True)
    return _without_failed(product, file, task, cuts, parts.join_parts, results)


def _keys(sources: StripSources) -> list[compat.Key]:
    return list(dict.fromkeys(source.key for source in sources.values() if isinstance(source, HeldStrips)))


def _fetch_strips(
    product: Product, number: int, task: TileTask, sources: StripSources, holders: scheduler_plugin.Holders
) -> dict[int, Outcome]:
    fetched = halo_exchange.fetch(get_worker(), holders, number)
    return {
        neighbour: source
        if isinstance(source, Outcome)
        else fetched.get(neighbour) or _cut_again(product, source, number, task)
        for neighbour, source in sources.items()
    }


def _strips_of(cuts: dict[int, Outcome]) -> list[Strip]:
    return [cut.value for cut in cuts.values() if cut.value is not None]


def _failures_and_costs(cuts: dict[int, Outcome]) -> dict[int, Outcome]:
    return {neighbour: replace(cut, value=None) for neighbour, cut in cuts.items() if cut.error or cut.meter.spans}


def _cut_again(product: Product, lost: HeldStrips, number: int, task: TileTask) -> Outcome:
    cut = cut_strips(product, lost.file, Location(lost.digest, []), {number: task.halo_footprint}, False)
    cut.meter.notes.append(CUT_AGAIN)
    return replace(halo_exchange.strip_for(number, cut), meter=cut.meter, retries=cut.retries)


def _without_failed(
    product: Product,
    file: TileFile,
    task: TileTask,
    strips: list[Outcome],
    write: Callable[..., TileResult],
    material: Any,
) -> Outcome:
    """Writes the output without the neighbours that failed, unless the present output has their halos."""
    failed = [other for other, strip in zip(task.neighbours, strips, strict=True) if strip.error]
    if task.fallback and any(other["digest"] in task.fallback.relies_on for other in failed):
        return Outcome(meter=Meter(notes=[KEPT]), worker=get_worker().address)
    present = [other for other, strip in zip(task.neighbours, strips, strict=True) if not strip.error]
    missing = task.missing + [Missing(other["name"], other["box"]) for other in failed]
    task = replace(task, neighbours=present, missing=missing)
    return _attempt(product, file, write, task, material)


_executor_of = lru_cache(maxsize=16)(Executor)
_making_executor = threading.Lock()  # an executor holds its job's budget of GPU memory, so threads must share one


def _executor(settings: Settings, recipe: Recipe) -> Executor:
    with _making_executor:
        return _executor_of(settings, None, recipe)


def _attempt(product: Product, file: TileFile, work: Callable[..., Any], *arguments: Any) -> Outcome:
    """Calls `work(executor, meter, *arguments)`, which reads `file`, and again after an error of the file system."""
    worker, settings = get_worker(), product.settings
    wait_until_started(worker)
    device = os.environ.get(DEVICE_VARIABLE, "auto") if settings.device == "auto" else settings.device
    outcome = Outcome(worker=worker.address)
    try:
        executor = _executor(
            replace(settings, device=device, tiles_in_flight=compat.thread_count(worker)), product.recipe
        )
    except RequestError as error:
        return replace(outcome, error=str(error), stops_job=True)
    outcome.engine = executor.engine.name
    for pause in (*RETRY_PAUSES, None):
        try:
            with tile_file.reading(settings, file):
                outcome.value, outcome.error = work(executor, outcome.meter, *arguments), None
        except FunctionError as error:
            outcome.error, outcome.traceback, outcome.in_function = str(error), error.traceback, True
        except (TileError, RequestError, OutputError) as error:
            outcome.error, outcome.stops_job = str(error), isinstance(error, OutputError)
            outcome.not_visible = isinstance(error, FileNotVisibleError)
        except MemoryError as error:
            outcome.error = (
                f"Out of memory, even in smaller pieces ({error}). Lower --tiles-in-flight, or give more memory."
            )
        except OSError as error:
            outcome.error = f"Reading or writing failed: {error}. Check the disk, and run the same command again."
            if pause is not None:
                outcome.meter.notes.append(f"Tried again after an error of the file system ({error.strerror}).")
                outcome.retries.append(f"Reading or writing failed: {error}.")
                time.sleep(pause)
                continue
        except Exception:
            if executor.engine.is_ruined():
                os._exit(RUINED_STATUS)  # the nanny starts a new worker, and the scheduler runs the tile again
            raise
        break
    return outcome
