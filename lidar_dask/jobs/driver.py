"""Runs one job from start to report, on a thread of the client or, when detached, of the scheduler."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from distributed import Client
from distributed.comm import CommClosedError

from .. import text
from ..cluster import scheduler_plugin
from ..errors import OutputError
from ..planning.layout import lay_out
from ..planning.plan import Plan
from ..reporting.report import Report
from ..tiles.halo import Location
from . import tasks
from .folder import Folder
from .journal import Journal
from .schedule import Schedule
from .submitter import ClusterLost
from .tasks import Outcome

CHECK_IN_SECONDS = 1.0


class Interrupted(Exception):
    pass


class Driver:
    def __init__(self, plan: Plan) -> None:
        """Takes the output folder, or refuses."""
        self.plan = plan
        self.folder = Folder(plan.folder, plan.id)
        try:
            plan.inspect_outputs()  # again, now that no other job can add any
        except BaseException:
            self.folder.release()
            raise
        self._cached = self.folder.read_places(plan.settings.units)
        self.journal = Journal(plan, self._publish)
        self.result: Future[Report] = Future()
        self._at_once = False
        self._checked_in, self._alone, self._may_start = 0.0, False, False
        self._in_hand: set[int] | None = None
        self._bad_context: dict[int, Outcome] = {}
        self._places: dict[int, Location | None] = {}

    def start(self, client: Client, cleanup: Callable[[], Any] | None = None, work: Any = tasks) -> None:
        """`cleanup` runs when the tasks are over, before the folder is tidied and released."""
        self.client, self._cleanup = client, cleanup
        self.graph = Schedule(client, self.plan, self, work)
        threading.Thread(target=self._main, name=f"lidar-dask-job-{self.plan.id}", daemon=True).start()

    def stop(self, reason: str, at_once: bool = False) -> None:
        """Starts no more tiles. Those in hand finish, unless `at_once`."""
        self.journal.stopped = self.journal.stopped or reason
        self._at_once |= at_once

    def _main(self) -> None:
        try:
            try:
                report = self._run()
            finally:
                try:
                    if self._cleanup is not None:
                        self._cleanup()
                finally:
                    self.folder.release()
        except BaseException as error:  # noqa: BLE001  (raised again in whoever waits for the job)
            self.result.set_exception(error)
        else:
            self.result.set_result(report)

    def _run(self) -> Report:
        journal = self.journal
        if not self.folder.locked:
            journal.notes.append(
                "The output folder's file system has no locks, so a second job there would not be refused."
            )
        try:
            scheduler_plugin.install(self.client)
            self._locate()
            if not journal.stopped:
                self._enrich()
        except Interrupted:
            pass  # the reason is in the journal
        except (ClusterLost, OutputError) as error:
            self.stop(str(error))
        except (CancelledError, CommClosedError, ConnectionError):
            self.stop("the cluster went away.")
        if not any(entry["status"] == "pending" for entry in journal.entries.values()):
            journal.stopped = ""
        report = journal.close()
        try:
            self._remember_places()
            journal.save(report)
        except OutputError as error:
            journal.notes.append(f"The report could not be written. {error}")
        if not getattr(self.client, "owned", None):  # whoever hears of the end may submit again at once
            self.folder.release()
        self._publish({"progress": journal.progress()})
        return report

    def _locate(self) -> None:
        plan, journal = self.plan, self.journal
        journal.announce(self.client.id, {})
        known: dict[int, Location | None] = {}
        alone = not plan.settings.halo or len(plan.tiles) == 1
        for number, tile in enumerate(plan.tiles):
            if tile.error:
                self._fail_to_locate(number, Outcome(error=tile.error))
            elif tile.existing is not None:
                recorded = Location(tile.existing.input["digest"], tile.existing.footprint)
                known[number] = self._cached.get(tile.path, recorded)
            elif alone:
                self._places[number] = None
            else:
                known[number] = self._cached.get(tile.path)
        journal.to_locate = len(known)
        for number, outcome in self.graph.locate(known):
            journal.located += 1
            if outcome.error:
                self._fail_to_locate(number, outcome)
            else:
                journal.prepared(number, outcome)
                self._places[number] = outcome.value
        if len(known) > 100:
            self._remember_places()

    def _remember_places(self) -> None:
        """Of context tiles, which have no output to keep them; and of all, while the job is unfinished."""
        tiles = self.plan.tiles
        places = self._cached | {tiles[number].path: place for number, place in self._places.items() if place}
        if not any(entry["status"] == "pending" for entry in self.journal.entries.values()):
            places = {tile.path: places[tile.path] for tile in tiles if tile.context and tile.path in places}
        self.folder.write_places(self.plan.settings.units, places)

    def _enrich(self) -> None:
        plan, journal, places = self.plan, self.journal, self._places
        layout = lay_out(plan, places)
        journal.start_computing()
        journal.announce(self.client.id, {number: place.footprint for number, place in places.items() if place})
        for number, notes in layout.notes.items():
            if number in journal.entries:
                journal.entries[number]["notes"] += notes
        lost = [tile.name for number, tile in enumerate(plan.tiles) if number not in places and tile.claimed is None]
        if lost and plan.settings.halo and layout.orders:
            journal.notes.append(f"Tiles next to {text.some(lost)} may lack a halo. Mend that, and run the job again.")
        for number, outcome in self._bad_context.items():
            if number in layout.missed or (layout.orders and plan.tiles[number].claimed is None):
                journal.settle(number, "failed", outcome)
            else:
                journal.notes.append(f"The context tile {plan.tiles[number].name} was not needed. {outcome.error}")
        for number, missing in layout.kept.items():
            journal.settle(number, "kept", missing=missing)
        for number, outcome in self.graph.enrich(layout, places):
            missing = list(layout.orders[number].missing)
            for lender, loan in outcome.lenders.items():
                if not loan.error:
                    journal.prepared(lender, loan)
                    continue
                missing.append(plan.tiles[lender].name)
                self._fail(lender, loan)
            if outcome.error:
                self._fail(number, outcome)
            elif outcome.value is None:
                journal.settle(number, "kept", outcome)
            else:
                journal.settle(number, "done", outcome, missing)

    def _fail_to_locate(self, number: int, outcome: Outcome) -> None:
        if self.plan.tiles[number].context and not self._stops(number, outcome):
            self._bad_context[number] = outcome  # it fails the job only if a tile needs it
        else:
            self._fail(number, outcome)

    def _fail(self, number: int, outcome: Outcome) -> None:
        if self._stops(number, outcome):
            self.stop(outcome.error or "")
        else:
            self.journal.settle(number, "failed", outcome)

    def _stops(self, number: int, outcome: Outcome) -> bool:
        """A worker that cannot see the files would fail tiles faster than the others can do them."""
        return outcome.stops_job or (outcome.unseen and os.path.exists(self.plan.tiles[number].path))

    def may_start(self, alone: bool, busy: bool) -> bool:
        if self._at_once:
            raise Interrupted
        if time.monotonic() - self._checked_in > CHECK_IN_SECONDS or alone != self._alone:
            self._checked_in, self._alone = time.monotonic(), alone
            stopped, self._may_start = scheduler_plugin.check_in(self.client, self.journal.progress(), alone, busy)
            if stopped:
                self.stop(stopped)
        return self._may_start

    def last_tiles(self) -> set[int] | None:
        if self.journal.stopped and self._in_hand is None:
            self._in_hand = scheduler_plugin.halt(self.client, self.plan.id, self.journal.stopped)
        return self._in_hand

    def _publish(self, news: dict[str, Any]) -> None:
        if self.client.status == "running":
            scheduler_plugin.publish(self.client, {"job": self.plan.id, **news})
