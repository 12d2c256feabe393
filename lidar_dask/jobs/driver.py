"""A job's thread, in the client or, when detached, in the scheduler: it holds the folder, runs the job, and reports."""

import queue
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from distributed import Client

from ..cluster import scheduler_plugin
from ..cluster.launch import OwningClient
from ..errors import ClusterLostError, LidarDaskError, OutputError
from ..planning.plan import Plan
from ..planning.product import Ending
from ..reporting.log import LogWriter
from ..reporting.report import Report, save_report
from ..storage import store_for
from .ledger import Ledger
from .pipeline import run_job
from .submitter import Interrupted, Submitter
from .tasks import CANCELLED

CHECK_IN_SECONDS = 1.0  # at the latest
CHANGED_SECONDS = 0.1  # between check-ins while tiles change
PROVISIONAL = (
    "The job ended before it had seen every tile's points. If a header misplaces its tile, outputs near the true "
    "place lack that halo. Run the same command again, which finds and redoes them."
)
NO_LOCKS = "The output folder's file system has no locks, so a second job there would not be refused."


class Driver:
    def __init__(self, plan: Plan) -> None:
        """Claims the output folder, or refuses."""
        self._plan = plan
        self._claim = store_for(plan.folder).claim(plan.folder, plan.id, plan.subfolders)
        with ExitStack() as on_error:
            on_error.callback(self._claim.release)
            plan.inspect_outputs()  # again, now that no other job can add any
            self._ledger = Ledger(plan)
            self.state, self._locations = self._ledger.state, self._ledger.locations
            self._log = LogWriter(plan.folder, plan.id, self.state.events)
            on_error.pop_all()
        self.state.notes += [] if self._claim.exclusive else [NO_LOCKS]
        self.result: Future[Report] = Future()
        self.last_step: Future[Any] = Future()  # what the product's last step returned or raised, if it ran
        self.announced = threading.Event()  # set once the scheduler knows the job, or the job has ended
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
        state = self.state
        try:
            self._run_tiles()
            if self._ledger.is_guessing:
                state.notes.append(PROVISIONAL)
                state.abort(state.stop_reason or CANCELLED)
            elif state.has_pending_tiles:
                state.end()
            else:
                self._run_last_step()
        except BaseException as error:
            state.abort(f"an unexpected {error!r}. This is a bug; please report it.", traceback.format_exc())
            raise

    def _run_tiles(self) -> None:
        try:
            scheduler_plugin.install(self.client)
            self._check_in()
            self.announced.set()
            run_job(self._plan, self._ledger, Submitter(self.client, self.state.id, self))
        except Interrupted:
            pass  # whoever stopped the job gave the reason
        except (ClusterLostError, OutputError) as error:
            self.stop(str(error))
        except BaseException:
            if self.client.status == "running":
                raise
            self.stop(scheduler_plugin.CLUSTER_GONE)  # a client that closes during a call raises errors of many kinds

    def _close(self) -> Report:
        """Ends the log, saves the report, and gives up the folder and the client."""
        with ExitStack() as last:  # its steps run in reverse, each even if the others fail
            if self._owns_cluster:
                last.callback(self._claim.release)  # once no worker is left to write there
                last.callback(self.client.close)
                last.callback(self._announce_state)
            else:
                if self._close_client:
                    last.callback(self.client.close)
                last.callback(self._announce_state)
                last.callback(self._claim.release)  # first, since whoever hears of the end may submit again at once
            self.state.notes += self._claim.notes()
            if fault := self._log.close():
                self.state.notes.append(f"The log could not be written to its end: {fault.strerror}.")
            self._locations.save(unfinished=self.state.has_pending_tiles)
            self.state.notes += self._locations.notes
            try:
                save_report(self.state.report())
            except (OutputError, OSError) as error:
                self.state.notes.append(f"The report could not be written. {error}")
        return self.state.report()

    @property
    def _owns_cluster(self) -> bool:
        return self._close_client and isinstance(self.client, OwningClient)

    def _announce_state(self) -> None:
        """Called once the job needs no more workers, so a cluster that it owns is about to close."""
        with suppress(ClusterLostError):  # then nobody is left to tell
            self._check_in(ends_cluster=self._owns_cluster)

    # The last step

    def _run_last_step(self) -> None:
        """The step has a thread of its own, so that the job still checks in and can be interrupted."""
        news, state = queue.SimpleQueue[str | None](), self.state

        def stop_if_cancelled() -> None:
            if self._is_cancelled:
                raise Interrupted

        def announce(sentence: str) -> None:
            stop_if_cancelled()
            news.put(sentence)

        def run() -> None:
            try:
                ending = Ending(self._plan.folder, state.outputs, announce, stop_if_cancelled)
                self.last_step.set_result(self._plan.product.finish(ending))
            except BaseException as error:  # noqa: BLE001  (raised again below)
                self.last_step.set_exception(error)
            news.put(None)

        threading.Thread(target=run, name=f"lidar-dask-last-step-{state.id}", daemon=True).start()
        is_long = False
        while not (self.last_step.done() and news.empty()):
            with suppress(queue.Empty):
                if sentence := news.get(timeout=CHECK_IN_SECONDS):
                    is_long = True
                    state.announce(sentence)
            if is_long:
                self._stay_in_touch()
                if self._is_cancelled and not self.last_step.done():
                    return state.abort(state.stop_reason or CANCELLED)
        try:
            self.last_step.result()
        except Interrupted:
            return state.abort(state.stop_reason or CANCELLED)
        except LidarDaskError as error:
            return state.fail(str(error))
        state.end()

    @property
    def _is_cancelled(self) -> bool:
        """A time limit that is near does not count: all that is left of the job is its last step."""
        return self._at_once or self.state.stop_reason == CANCELLED

    def _stay_in_touch(self) -> None:
        """A long last step needs no workers. So it outlives the cluster, and the job's own gives up its GPUs."""
        if self.client.status == "running":
            self._announce_state()
            if self._owns_cluster:
                self.client.close()

    # What the submitter asks

    def may_submit(self, alone: bool, busy: bool) -> bool:
        if self._at_once:
            raise Interrupted
        interval = CHANGED_SECONDS if self.state.has_changed else CHECK_IN_SECONDS
        if alone != self._alone or time.monotonic() - self._checked_in > interval:
            self._check_in(alone, busy)
        return self._may_submit

    def last_tiles(self) -> set[int] | None:
        if self.state.stop_reason and self._in_hand is None:
            self._in_hand = scheduler_plugin.halt(self.client, self.state.id) or set()
        return self._in_hand

    def note_retry(self, number: int, cause: str) -> None:
        self.state.retry(number, cause)

    def _check_in(self, alone: bool = False, busy: bool = False, ends_cluster: bool = False) -> None:
        # Counted here, so that the log has no event for each located tile.
        self.state.count_located(self._locations.located, self._locations.to_locate)
        reply = scheduler_plugin.check_in(self.client, self.state.take_update(ends_cluster), alone, busy)
        self._checked_in, self._alone, self._may_submit = time.monotonic(), alone, reply.may_submit
        clock_offset = time.time() - reply.time
        news = [replace(event, time=event.time + clock_offset) for event in reply.news]
        self.state.hear(news, reply.at_work, reply.sharing)
        if not reply.admits_tiles:
            self.stop(CANCELLED)
