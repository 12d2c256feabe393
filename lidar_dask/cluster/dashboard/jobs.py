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


class JobText:
    """A job's name, its state, and what it leaves where."""

    def __init__(self, rules: str = "") -> None:
        self._name, self._state, self._paths = (text_block(name, rules) for name in ("job", "state", "paths"))
        self.root = column(self._name, self._state, self._paths, sizing_mode="stretch_width", margin=5)
        for block in self.root.children:
            block.margin = 0

    def show(self, job: JobView, cluster_has_ended: bool) -> None:
        progress = job.summary().shown
        kind = html.escape(": ".join(filter(None, [progress.command, job.product_summary])))
        self._name.text = f"<p><b>Job {html.escape(progress.id)}</b> ({kind})</p>"
        self._state.text = f"<p>{_state(job, cluster_has_ended)}</p>"
        paths = ["" if progress.temporary_folder else f"Outputs are in {job.folder}", progress.model_in_words]
        self._paths.text = "".join(f"<p>{html.escape(path)}</p>" for path in paths if path)


class OtherJobs:
    def __init__(self) -> None:
        self._title = text_block("other jobs title", text="<h3>Other jobs</h3>")
        self._texts: dict[str, JobText] = {}
        self.root = column(self._title, name="other jobs", sizing_mode="stretch_width")

    def show(self, jobs: list[JobView], cluster_has_ended: bool) -> None:
        ids = [job.progress.id for job in jobs]
        self._texts = {key: self._texts.get(key) or JobText(":host { font-size: 13px; }") for key in ids}
        for job in jobs:
            self._texts[job.progress.id].show(job, cluster_has_ended)
        self.root.visible = bool(jobs)
        self.root.children = [self._title, *(words.root for words in self._texts.values())]


def _state(job: JobView, cluster_has_ended: bool) -> str:
    """Without a connection or a cluster, an unfinished job's present state is not known."""
    progress = job.summary().shown
    if progress.active and cluster_has_ended:
        return html.escape(f"When the cluster ended: {progress}")
    word = progress.state_in_words
    state = f"<b>{html.escape(word.capitalize())}</b>{html.escape(str(progress).removeprefix(word))}"
    if progress.state in TROUBLE:
        state = f'<span class="bad">{state}</span>'
    if job.notes:
        state += f', <span class="noted">with {text.counted(len(job.notes), "note")}</span>'
    if not progress.active:
        return state
    last = f"State unknown, {progress.finished:,}/{progress.tiles:,} tiles finished when last heard of"
    return f'<span class="unless-lost">{state}</span><span class="if-lost">{last}</span>'


def pace(job: JobView) -> str:
    recent = list(job.recent)
    return f"<p>{bottleneck(recent)} {transfers(recent)}</p>"


def option(job: JobView) -> str:
    """The job's entry in the list to choose from."""
    progress = job.summary().shown
    result = os.path.basename(text.printable(progress.model or "") if progress.temporary_folder else job.folder)
    return f"Job {progress.id} ({', '.join(filter(None, [progress.command, result]))}): {progress.state_in_words}"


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
