"""Records the outcomes of a job's tasks: in its state, and in what it knows of where its tiles lie."""

from collections.abc import Iterable

from ..planning.area import area_notes
from ..planning.layout import Layout
from ..planning.plan import Plan
from ..reporting.records import Status
from ..reporting.state import JobState, record_of
from ..storage import store_for
from ..tiles.footprints import Footprint, main_box
from ..tiles.task import TileResult, TileTask
from .locations import Locations
from .outcome import Outcome
from .sweep import Result

TILES_WORTH_CACHING = 100  # with more, their locations are saved before the job goes on, in case it is killed
FAILURES_THAT_STOP = 8  # of a user's function, unless it has worked on some tile
NEIGHBOUR_FAILED = "A neighbour failed while its strips were cut. Mend it, and run the job again."


class Ledger:
    def __init__(self, plan: Plan) -> None:
        self._plan, self.state, self.locations = plan, JobState.of_plan(plan), Locations(plan)
        self.is_guessing = False  # whether outputs were begun on a guess that has not been checked
        self.provisional: dict[int, TileTask] = {}  # the tasks that ran on that guess
        self._provisional_notes: dict[int, list[str]] = {}  # that each of them added to its tile's
        self._failed_context: dict[int, Outcome] = {}
        self._function_failures = 0

    def record_unreadable_headers(self) -> None:
        for number, tile in enumerate(self._plan.tiles):
            if tile.error:
                self._fail_to_locate(number, Outcome(error=tile.error))

    def begin_on_a_guess(self, kept: list[int]) -> None:
        self.is_guessing = True
        self.state.start_running({number: [] for number in kept})

    def end_locating(self) -> None:
        self.state.count_located(self.locations.located, self.locations.to_locate)
        if self.locations.to_locate > TILES_WORTH_CACHING:
            self.locations.save()

    def begin_for_certain(self, to_do: list[int], kept: dict[int, list[str]]) -> None:
        for number in to_do:
            self.state.reopen(number)
        self.is_guessing = False
        self.state.start_running(kept)

    def record(self, results: Iterable[Result]) -> None:
        for number, outcome, task in results:
            if task is not None:
                self._note_provisional(number, task, outcome)
                self._record_output(number, task, outcome)
            elif number in self.locations.unlocated:
                self._record_location(number, outcome)
            elif not outcome.error:  # a failed cut is reported by the tiles that needed its strips
                self._add_cost(number, outcome)
            self.locations.save_now_and_then()

    def _note_provisional(self, number: int, task: TileTask, outcome: Outcome) -> None:
        """Remembers an output that was made on a guess. When it is replaced, its notes are dropped."""
        record = self.state.tiles[number]
        if self.is_guessing:
            self.provisional[number] = task
            self._provisional_notes[number] = [note for note in outcome.meter.notes if note not in record.notes]
        elif isinstance(outcome.value, TileResult) and number in self.provisional:
            record.notes = [note for note in record.notes if note not in self._provisional_notes[number]]

    def _record_location(self, number: int, outcome: Outcome) -> None:
        self.locations.add(number, None if outcome.error else outcome.value)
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
            self.locations.learn(number, outcome.value)
            self._settle(number, Status.DONE, outcome, missing)

    def record_layout(self, layout: Layout) -> None:
        tiles, state = self._plan.tiles, self.state
        for number, location in layout.survey.locations.items():
            self._place(number, location.footprint)
        for number in layout.notes.keys() & state.tiles.keys():
            state.tiles[number].notes += layout.notes[number]
        state.notes += layout.job_notes + area_notes(self._plan, self.locations.found)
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
            if outcome.in_function:
                self._stop_if_it_always_fails(outcome)

    def _stop_if_it_always_fails(self, outcome: Outcome) -> None:
        self._function_failures += 1
        if self._function_failures != FAILURES_THAT_STOP:
            return
        has_worked = any(record.points and record.status == Status.DONE for record in self.state.tiles.values())
        if not has_worked and not any(tile.points and tile.existing for tile in self._plan.tiles):
            reason = f"the function failed on each of its first {FAILURES_THAT_STOP} tiles. {outcome.error}"
            self.state.stop(reason, outcome.traceback)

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
            for name in vars(result).keys() & vars(record).keys():  # the figures that the report has too
                setattr(record, name, getattr(result, name))
            self._place(number, result.footprint)
        state.settle(number, status, outcome.error, missing, outcome.traceback)

    def _add_cost(self, number: int, outcome: Outcome) -> None:
        for earlier in outcome.earlier:
            self._add_cost(number, earlier)
        for cause in outcome.retries:
            self.state.retry(number, cause)
        if number in self.state.tiles:
            self.state.tiles[number].add_cost(outcome.meter)
