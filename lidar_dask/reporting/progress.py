"""A job's progress, alike on the terminal, in notebooks, in `status` and on the dashboard."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from .. import text


class Phase(StrEnum):
    LOCATING = "locating"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"  # it ran to its end, and some tiles failed or its last step did
    STOPPED = "stopped"
    # What an onlooker finds of a job that has not told of its end
    KILLED = "killed"
    UNRESPONSIVE = "unresponsive"


@dataclass(frozen=True)
class Progress:
    """A job at one moment. The fields are the keys of `Job.progress()`, which docs/formats.md describes."""

    id: str
    state: Phase
    tiles: int
    done: int
    kept: int
    failed: int
    seams: int
    located: int
    to_locate: int
    points_done: int
    points_left: int
    points_per_second: float | None
    seconds: float
    seconds_left: float | None
    waiting: bool  # for a free worker
    stopped: str | None  # why, also while the tiles in hand finish
    sharing: bool  # the workers, with another job
    finishing: str | None  # what its last step is doing, if that is long
    command: str | None
    activity: str  # its word for running, such as "sampling"
    model: str | None  # that it applies or fits
    temporary_folder: bool  # if so, the model is all that it leaves

    @property
    def active(self) -> bool:
        return self.state in (Phase.LOCATING, Phase.RUNNING)

    @property
    def finished(self) -> int:
        return self.done + self.kept + self.failed

    @property
    def state_in_words(self) -> str:
        if self.active and self.finishing:
            return "finishing"
        if self.active and self.stopped:
            return "stopping"
        if self.active and self.waiting:
            return "waiting for a free worker"
        if self.state == Phase.LOCATING:
            return "locating tiles" if self.to_locate else "starting"
        if self.state == Phase.RUNNING:
            return self.activity
        return "ended with failures" if self.state == Phase.FAILED and not self.stopped else self.state.value

    @property
    def model_in_words(self) -> str:
        """A sentence without a full stop, since it ends in a path. It is empty if the job has no model."""
        if self.model is None:
            return ""
        model = text.printable(self.model)
        if not self.temporary_folder or (self.state in (Phase.DONE, Phase.FAILED) and not self.stopped):
            return f"The model is {model}"
        if self.active or self.state == Phase.UNRESPONSIVE:
            return f"The model is to be {model}"
        return f"It ended without saving {model}"

    def lines(self, folder: str) -> list[str]:
        """The job, as `status` opens it."""
        first = f"Job {self.id}: {self}" + ("" if self.temporary_folder else f", in {folder}")
        return [first, f"  Command: {self.command}. {self.model_in_words}".rstrip()] if self.command else [first]

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | {"state": self.state.value}
        if self.state != Phase.LOCATING:
            del values["located"], values["to_locate"]
        return values

    def __str__(self) -> str:
        detail = self.finishing if self.active and self.finishing else self.stopped
        reason = f" ({text.printable(detail.removesuffix('.'))})" if detail else ""
        return ", ".join([self.state_in_words + reason, *self._counts(), *self._pace()])

    def _counts(self) -> list[str]:
        if self.state == Phase.LOCATING and self.to_locate:
            first = f"{self.located:,}/{self.to_locate:,} located"
        elif self.kept:
            ready = f"{self.done + self.kept:,}/{self.tiles:,} tiles ready"
            first = f"{ready} ({self.done:,} done, {self.kept:,} already up to date)"
        else:
            first = f"{self.done:,}/{self.tiles:,} tiles done"
        undone = 0 if self.active else self.tiles - self.finished
        others = ((self.failed, "failed"), (self.seams, "with a seam"), (undone, "left to do"))
        return [first, *(f"{count:,} {words}" for count, words in others if count)]

    def _pace(self) -> list[str]:
        rate = [f"{text.points(self.points_per_second)} points/s"] if self.points_per_second else []
        if self.state != Phase.RUNNING or self.waiting or self.stopped:
            return rate
        if self.sharing:
            return [*rate, "sharing the workers with another job"]
        return rate if self.seconds_left is None else [*rate, f"{text.duration(self.seconds_left)} left"]
