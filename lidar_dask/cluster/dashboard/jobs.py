"""Jobs in words. Changing a block's text wipes what a visitor has selected in it, so names have blocks of their own."""

import html
import os

from bokeh.layouts import column

from ... import text
from ...reporting.progress import Phase
from ..monitor import JobView
from .stages import bottleneck, transfers
from .style import text_block

TROUBLE = (Phase.FAILED, Phase.STOPPED, Phase.UNRESPONSIVE)
SMALL = ":host { font-size: 13px; } .job { margin-bottom: 12px; }"


class JobText:
    """A job's name, its state, and what it leaves where."""

    def __init__(self, rules: str = "") -> None:
        self._name, self._state, self._paths = (text_block(name, rules) for name in ("job", "state", "paths"))
        self.root = column(self._name, self._state, self._paths, sizing_mode="stretch_width", margin=5)
        for block in self.root.children:
            block.margin = 0

    def show(self, job: JobView, cluster_has_ended: bool) -> None:
        self._name.text, self._state.text, self._paths.text = _name(job), _state(job, cluster_has_ended), _paths(job)


class OtherJobs:
    """Those that have ended no longer change, and share a block."""

    def __init__(self) -> None:
        self._title, self._ended = text_block("other title", text="<h3>Other jobs</h3>"), text_block("ended", SMALL)
        self._running: dict[str, JobText] = {}
        self.root = column(name="other jobs", sizing_mode="stretch_width")

    def show(self, jobs: list[JobView], cluster_has_ended: bool) -> None:
        running = {job.progress.id: job for job in jobs if job.progress.active}
        self._running = {key: self._running.get(key) or JobText(SMALL) for key in running}
        for key, job in running.items():
            self._running[key].show(job, cluster_has_ended)
        ended = [_name(job) + _state(job, cluster_has_ended) + _paths(job) for job in jobs if not job.progress.active]
        self._ended.text = "".join(f'<div class="job">{words}</div>' for words in ended)
        self.root.visible = bool(jobs)
        self.root.children = [self._title, *(words.root for words in self._running.values()), self._ended]


def _name(job: JobView) -> str:
    kind = f"{job.progress.command}: {job.product_summary}"
    return f"<p><b>Job {html.escape(job.progress.id)}</b> ({html.escape(kind)})</p>"


def _paths(job: JobView) -> str:
    lines = ["" if job.progress.temporary_folder else f"Outputs are in {job.folder}", job.progress.model_in_words]
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines if line)


def _state(job: JobView, cluster_has_ended: bool) -> str:
    """Without a connection or a cluster, an unfinished job's present state is not known."""
    progress = job.summary().shown
    if progress.active and cluster_has_ended:
        return f"<p>When the cluster ended: {html.escape(str(progress))}</p>"
    word = progress.state_in_words
    state = f"<b>{html.escape(word.capitalize())}</b>{html.escape(str(progress).removeprefix(word))}"
    if progress.state in TROUBLE:
        state = f'<span class="bad">{state}</span>'
    if job.notes:
        state += f', <span class="noted">with {text.counted(len(job.notes), "note")}</span>'
    if not progress.active:
        return f"<p>{state}</p>"
    last = f"State unknown, {progress.finished:,}/{progress.tiles:,} tiles finished when last heard of"
    return f'<p><span class="unless-lost">{state}</span><span class="if-lost">{last}</span></p>'


def pace(job: JobView) -> str:
    recent = list(job.recent)
    return f"<p>{bottleneck(recent)} {transfers(recent)}</p>"


def option(job: JobView) -> str:
    """The job's entry in the list to choose from. It seldom changes, since that redraws an open list."""
    progress = job.summary().shown
    result = os.path.basename(text.printable(progress.model or "") if progress.temporary_folder else job.folder)
    state = "running" if progress.active else progress.state_in_words
    return f"Job {progress.id} ({', '.join(filter(None, [progress.command, result]))}): {state}"


def end_of_the_cluster(jobs: list[JobView]) -> str:
    owner = next((job.progress for job in jobs if job.ends_cluster), None)
    if owner is None:
        words = "The cluster was stopped."
    elif owner.active:
        words = (
            f"Job {owner.id} has closed its cluster, since its last step needs no workers. "
            "The job goes on, and tells of its end where you started it."
        )
    else:
        words = f"The cluster ended with job {owner.id}, which had started it."
    return f'<p class="notice" role="status">{html.escape(words)} This page no longer changes.</p>'
