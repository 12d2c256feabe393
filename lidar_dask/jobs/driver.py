"""Runs one job from start to report, on a thread of the client or, when detached, of the scheduler."""

import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from distributed import Client

from ..cluster import scheduler_plugin
from ..cluster.launch import OwningClient
from ..errors import ClusterLostError, OutputError
from ..planning.area import area_notes
from ..planning.guess import Guess, makes_the_same
from ..planning.layout import Layout, lay_out
from ..planning.plan import Plan
from ..planning.waves import Wave, part_of, waves_of
from ..reporting.log import LogWriter
from ..reporting.records import Status
from ..reporting.report import Report, save_report
from ..reporting.state import JobState, record_of
from ..storage import store_for
from ..storage.excerpts import save_excerpts
from ..tiles.footprints import Footprint, main_box
from ..tiles.task import TileResult, TileTask
from .downloads import Downloads
from .guessed_sweep import GuessedSweep
from .locations import Locations
from .outcome import Outcome
from .schedule import Result, Sweep, locate_tiles
from .submitter import Submitter
from .tasks import CANCELLED
from .waves import Waves

CHECK_IN_SECONDS = 1.0  # at the latest; also whenever a tile has changed
TILES_WORTH_CACHING = 100  # with more, their locations are saved before the job goes on, in case it is killed
NEIGHBOUR_FAILED = "A neighbour failed while its strips were cut. Mend it, and run the job again."
PROVISIONAL = (
    "The job ended before it had seen every tile's points. If a header misplaces its tile, outputs near the true "
    "place lack that halo. Run the same command again, which finds and redoes them."
)
NO_LOCKS = "The output folder's file system has no locks, so a second job there would not be refused."


class Interrupted(Exception):
    """Leaves the job without waiting for the tiles in hand."""


class Driver:
    def __init__(self, plan: Plan) -> None:
        """Claims the output folder, or refuses."""
        self._plan = plan
        self._claim = store_for(plan.folder).claim(plan.folder, plan.id, plan.subfolders)
        with ExitStack() as on_error:
            on_error.callback(self._claim.release)
            plan.inspect_outputs()  # again, now that no other job can add any
            self._locations = Locations(plan)
            self.state = JobState.of_plan(plan)
            self._log = LogWriter(plan.folder, plan.id, self.state.events)
            on_error.pop_all()
        self.state.notes += [] if self._claim.exclusive else [NO_LOCKS]
        self.result: Future[Report] = Future()
        self.announced = threading.Event()  # set once the scheduler knows the job, or the job has ended
        self._downloads = Downloads(plan)
        self._provisional: dict[int, TileTask] = {}  # the tasks that ran before every tile was located
        self._provisional_notes: dict[int, list[str]] = {}  # that each of them added to its tile's
        self._is_guessing = False
        self._failed_context: dict[int, Outcome] = {}
        self._at_once = self._alone = self._may_submit = False
        self._checked_in = 0.0
        self._in_hand: set[int] | None = None

    def start(self, connect: Callable[[], Client], close_client: bool) -> None:
        try:
            self.client, self._close_client = connect(), close_client
        except BaseException as error:
            self.state.abort("interrupted." if isinstance(error, KeyboardInterrupt) else f"it got no cluster. {error}")
            self._log.close()
            self._claim.release()
            raise
        threading.Thread(target=self._main, name=f"lidar-dask-job-{self.state.id}", daemon=True).start()

    def stop(self, reason: str, at_once: bool = False) -> None:
        """Starts no more tiles. Those in hand finish, unless `at_once`."""
        self.state.stop(reason)
        self._at_once |= at_once

    # From start to end

    def _main(self) -> None:
        try:
            try:
                self._run()
            finally:
                report = self._close()
        except BaseException as error:  # noqa: BLE001  (raised again in whoever waits for the job)
            self.result.set_exception(error)
        else:
            self.result.set_result(report)
        self.announced.set()

    def _run(self) -> None:
        """However it returns or raises, the state has ended."""
        try:
            scheduler_plugin.install(self.client)
            self._check_in()
            self.announced.set()
            self._run_phases(Submitter(self.client, self.state.id, self))
        except Interrupted:
            pass  # whoever stopped the job gave the reason
        except (ClusterLostError, OutputError) as error:
            self.stop(str(error))
        except BaseException as error:
            if self.client.status == "running":
                self.state.abort(f"an unexpected {error!r}. This is a bug; please report it.", traceback.format_exc())
                raise
            self.stop(scheduler_plugin.CLUSTER_GONE)  # a client that closes during a call raises errors of many kinds
        if self._is_guessing:
            self.state.notes.append(PROVISIONAL)
            self.state.abort(self.state.stop_reason or CANCELLED)
        else:
            self.state.end()

    def _close(self) -> Report:
        """Ends the log, saves the report, and gives up the folder and the client."""
        with ExitStack() as last:  # its steps run in reverse, each even if the others fail
            if self._close_client and isinstance(self.client, OwningClient):
                last.callback(self._claim.release)  # once no worker is left to write there
                last.callback(self.client.close)
            else:
                if self._close_client:
                    last.callback(self.client.close)
                last.callback(self._announce_end)
                last.callback(self._claim.release)  # first, since whoever hears of the end may submit again at once
            if fault := self._log.close():
                self.state.notes.append(f"The log could not be written to its end: {fault.strerror}.")
            try:
                self._locations.save(unfinished=self.state.has_pending_tiles)
                save_report(self.state.report())
            except OutputError as error:
                self.state.notes.append(f"The report could not be written. {error}")
        return self.state.report()

    def _announce_end(self) -> None:
        with suppress(ClusterLostError):  # then nobody is left to tell
            self._check_in()

    # The phases

    def _run_phases(self, submitter: Submitter) -> None:
        plan = self._plan
        for number, tile in enumerate(plan.tiles):
            if tile.error:
                self._fail_to_locate(number, Outcome(error=tile.error))
        if plan.excerpts:
            save_excerpts(plan.folder, plan.excerpts)
        try:
            if self._locations.unlocated:
                with suppress(Interrupted):  # the job is stopped by then, so what follows starts no task
                    self._enrich_on_a_guess(submitter)
            self._locate_the_rest(submitter)
            # Even a stopped job checks its guess if it can, since it may have left nothing undone.
            if not self.state.stop_reason or (self._is_guessing and not self._locations.unlocated):
                self._enrich(submitter)
        finally:
            self._downloads.release_all()

    def _enrich_on_a_guess(self, submitter: Submitter) -> None:
        """Tiles are located and enriched in one pass. To locate them all first would read each once more."""
        plan, locations = self._plan, self._locations
        self._locate(submitter, locations.to_locate_first())
        locations.ask_for_outside()
        if self.state.stop_reason or not locations.unlocated:
            return
        guess = Guess(plan, locations.presumed(), locations.found, locations.cache.digests)
        if guess.layout.tasks:
            self._is_guessing = True
            self.state.start_running({number: [] for number in guess.kept})
            self._sweep(
                submitter, partial(GuessedSweep, plan, guess, self._downloads.input), guess.near, guess.footprints
            )

    def _locate_the_rest(self, submitter: Submitter) -> None:
        locations = self._locations
        locations.ask_for_outside()
        while locations.unlocated and not self.state.stop_reason:
            self._locate(submitter, list(locations.unlocated))
            locations.ask_for_outside()
        self.state.count_located(locations.located, locations.to_locate)
        if locations.to_locate > TILES_WORTH_CACHING:
            locations.save()

    def _locate(self, submitter: Submitter, numbers: list[int]) -> None:
        locations = self._locations
        self.state.count_located(locations.located, locations.to_locate)
        known = {number: locations.unlocated[number] for number in numbers}
        if not self._plan.has_remote_tiles:
            self._record(locate_tiles(submitter, self._plan, known))
        elif numbers:
            waves, no_sweep = [Wave([], [number]) for number in numbers], partial(self._sweep_of, Layout({}))
            self._record(Waves(self._plan, self._downloads, waves, known, no_sweep).run(submitter, keep_copies=True))

    def _enrich(self, submitter: Submitter) -> None:
        state, layout = self.state, self._final_layout()
        self._record_layout(layout)
        to_do = [
            number
            for number, task in layout.tasks.items()
            if state.tiles[number].status != Status.FAILED
            and not (number in self._provisional and makes_the_same(self._provisional[number], task))
        ]
        for number in to_do:
            state.reopen(number)
        self._is_guessing = False
        state.start_running(layout.kept)
        footprints = {n: layout.locations[n].footprint if n in layout.locations else [] for n in to_do}
        self._sweep(submitter, partial(self._sweep_of, layout), {n: layout.neighbours[n] for n in to_do}, footprints)

    def _final_layout(self) -> Layout:
        plan, locations = self._plan, self._locations
        layout = lay_out(plan, locations.found, locations.cache.digests)
        if replaced := [n for n in self._provisional if n in layout.kept and self.state.tiles[n].status == Status.DONE]:
            for number in replaced:  # the output that would stay is no more
                plan.tiles[number].existing = None
            layout = lay_out(plan, locations.found, locations.cache.digests)
        return layout

    def _sweep_of(self, layout: Layout, numbers: list[int]) -> Sweep:
        return Sweep(self._plan, part_of(layout, numbers), self._downloads.input)

    def _sweep(
        self,
        submitter: Submitter,
        sweep_of: Callable[[list[int]], Sweep],
        near: dict[int, list[int]],
        footprints: Mapping[int, Footprint] | Sequence[Footprint],
    ) -> None:
        """`near` has the tiles to enrich, each with the others that it needs."""
        if self._plan.has_remote_tiles:
            waves = waves_of(self._plan, near, footprints)
            self._record(Waves(self._plan, self._downloads, waves, {}, sweep_of).run(submitter))
        else:
            self._record(sweep_of(list(near)).run(submitter))

    # Recording what happened

    def _record(self, results: Iterable[Result]) -> None:
        for number, outcome, task in results:
            if task is not None:
                self._note_provisional(number, task, outcome)
                self._record_output(number, task, outcome)
            elif number in self._locations.unlocated:
                self._record_location(number, outcome)
            elif not outcome.error:  # else the tiles that needed its strips tell of that
                self._add_cost(number, outcome)
            self._locations.save_in_time()

    def _note_provisional(self, number: int, task: TileTask, outcome: Outcome) -> None:
        """Remembers an output that was made on a guess. When it is replaced, the notes on it go too."""
        record = self.state.tiles[number]
        if self._is_guessing:
            self._provisional[number] = task
            self._provisional_notes[number] = [note for note in outcome.meter.notes if note not in record.notes]
        elif isinstance(outcome.value, TileResult) and number in self._provisional:
            record.notes = [note for note in record.notes if note not in self._provisional_notes[number]]

    def _record_location(self, number: int, outcome: Outcome) -> None:
        self._locations.add(number, None if outcome.error else outcome.value)
        if outcome.error:
            self._fail_to_locate(number, outcome)
        else:
            self._add_cost(number, outcome)

    def _record_output(self, number: int, task: TileTask, outcome: Outcome) -> None:
        missing = [other.name for other in task.missing]
        for neighbour, cut in outcome.neighbours.items():
            if cut.error:
                missing.append(self._plan.tiles[neighbour].name)
                self.state.tiles[number].notes.append(NEIGHBOUR_FAILED)
                self._fail(neighbour, cut)
            else:
                self._add_cost(neighbour, cut)
        if outcome.error:
            self._fail(number, outcome)
        elif outcome.value is None:
            self._settle(number, Status.KEPT, outcome, task.fallback.missing if task.fallback else None)
        else:
            self._locations.learn(number, outcome.value)
            self._settle(number, Status.DONE, outcome, missing)

    def _record_layout(self, layout: Layout) -> None:
        tiles, state = self._plan.tiles, self.state
        for number, location in layout.locations.items():
            self._place(number, location.footprint)
        for number in layout.notes.keys() & state.tiles.keys():
            state.tiles[number].notes += layout.notes[number]
        state.notes += layout.job_notes + area_notes(self._plan, self._locations.found)
        for number, outcome in self._failed_context.items():
            if number in layout.missed:
                self._settle(number, Status.FAILED, outcome)
            else:
                state.notes.append(f"The context tile {tiles[number].name} was not needed. {outcome.error}")

    def _place(self, number: int, footprint: Footprint) -> None:
        """Its points have now shown where a tile lies, which its header only claimed."""
        if footprint and number in self.state.tiles:
            self.state.place(number, main_box(footprint))
            self.state.tiles[number].frame = self._plan.tiles[number].crs.summary(main_box(footprint))

    def _fail_to_locate(self, number: int, outcome: Outcome) -> None:
        if self._plan.tiles[number].context and not self._stops_job(number, outcome):
            self._failed_context[number] = outcome  # it fails the job only if a tile needs it
        else:
            self._fail(number, outcome)

    def _fail(self, number: int, outcome: Outcome) -> None:
        if self._stops_job(number, outcome):
            self.state.stop(outcome.error or "", outcome.traceback)
        else:
            self._settle(number, Status.FAILED, outcome)

    def _stops_job(self, number: int, outcome: Outcome) -> bool:
        """A worker that cannot see files which we can would fail tiles faster than the others can do them."""
        if not outcome.not_visible:
            return outcome.stops_job
        path = self._plan.tiles[number].path
        status = store_for(path).stat(path)
        return status is not None and status.readable

    def _settle(self, number: int, status: Status, outcome: Outcome, missing: list[str] | None = None) -> None:
        state = self.state
        if number not in state.tiles:
            state.add_context_tile(number, record_of(self._plan.tiles[number]))
        record = state.tiles[number]
        if record.status == Status.FAILED:
            return
        self._add_cost(number, outcome)
        record.engine, record.worker = outcome.engine, outcome.worker
        if isinstance(result := outcome.value, TileResult):
            record.halo_points, record.output_bytes = result.halo_points, result.output_bytes
            record.decoder, record.encoder = result.decoder, result.encoder
            record.withheld_points, record.noise_points = result.withheld_points, result.noise_points
            record.class_points, record.confusion = result.class_points, result.confusion
            self._place(number, result.footprint)
        state.settle(number, status, outcome.error, missing, outcome.traceback)

    def _add_cost(self, number: int, outcome: Outcome) -> None:
        for earlier in outcome.earlier:
            self._add_cost(number, earlier)
        for cause in outcome.retries:
            self.state.retry(number, cause)
        if number in self.state.tiles:
            self.state.tiles[number].add_cost(outcome.meter)

    # What the submitter asks

    def may_submit(self, alone: bool, busy: bool) -> bool:
        if self._at_once:
            raise Interrupted
        if self.state.has_changed or alone != self._alone or time.monotonic() - self._checked_in > CHECK_IN_SECONDS:
            self._check_in(alone, busy)
        return self._may_submit

    def last_tiles(self) -> set[int] | None:
        if self.state.stop_reason and self._in_hand is None:
            self._in_hand = scheduler_plugin.halt(self.client, self.state.id) or set()
        return self._in_hand

    def note_retry(self, number: int, cause: str) -> None:
        self.state.retry(number, cause)

    def _check_in(self, alone: bool = False, busy: bool = False) -> None:
        # Counted here, so that the log has no event for each located tile.
        self.state.count_located(self._locations.located, self._locations.to_locate)
        reply = scheduler_plugin.check_in(self.client, self.state.take_update(), alone, busy)
        self._checked_in, self._alone, self._may_submit = time.monotonic(), alone, reply.may_submit
        clock_offset = time.time() - reply.time
        self.state.hear([replace(event, time=event.time + clock_offset) for event in reply.news], reply.at_work)
        if not reply.admits_tiles:
            self.stop(CANCELLED)
