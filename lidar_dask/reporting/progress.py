"""A job's progress, alike on the terminal, in notebooks, in `status` and on the dashboard."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from .. import text


class Phase(StrEnum):
    LOCATING = "locating"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"  # it ran to its end, and some tiles failed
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

    @property
    def active(self) -> bool:
        return self.state in (Phase.LOCATING, Phase.RUNNING)

    @property
    def finished(self) -> int:
        return self.done + self.kept + self.failed

    @property
    def state_in_words(self) -> str:
        if self.active and self.stopped:
            return "stopping"
        if self.active and self.waiting:
            return "waiting for a free worker"
        if self.state == Phase.LOCATING:
            return "locating tiles" if self.to_locate else "starting"
        return "ended with failures" if self.state == Phase.FAILED else self.state.value

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | {"state": self.state.value}
        if self.state != Phase.LOCATING:
            del values["located"], values["to_locate"]
        return values

    def __str__(self) -> str:
        reason = f" ({text.printable(self.stopped.removesuffix('.'))})" if self.stopped else ""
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
        if not self.points_per_second:
            return []
        goes_on = self.state == Phase.RUNNING and not self.waiting and not self.stopped
        rate = f"{text.points(self.points_per_second)} points/s"
        return [rate, f"{text.duration(self.seconds_left)} left"] if goes_on else [rate]
