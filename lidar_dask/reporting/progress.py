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


@dataclass(frozen=True)
class Progress:
    """A job at one moment. The fields are the keys of `Job.progress()`, which docs/formats.md describes."""

    id: str
    state: Phase
    tiles: int
    done: int
    kept: int
    failed: int
    located: int
    to_locate: int
    points_done: int
    points_left: int
    points_per_second: float | None
    seconds: float
    seconds_left: float | None

    @property
    def active(self) -> bool:
        return self.state in (Phase.LOCATING, Phase.RUNNING)

    @property
    def finished(self) -> int:
        return self.done + self.kept + self.failed

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | {"state": self.state.value}
        if self.state != Phase.LOCATING:
            del values["located"], values["to_locate"]
        return values

    def __str__(self) -> str:
        if self.state == Phase.LOCATING:
            return f"locating tiles, {self.located:,}/{self.to_locate:,}"
        parts = [self.state.value, f"{self.finished:,}/{self.tiles:,} tiles"]
        parts += [f"{self.failed:,} failed"] if self.failed else []
        if self.points_per_second:
            parts.append(f"{text.points(self.points_per_second)} points/s")
            parts += [f"{text.duration(self.seconds_left)} left"] if self.state == Phase.RUNNING else []
        return ", ".join(parts)
