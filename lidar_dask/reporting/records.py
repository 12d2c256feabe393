"""What is known of one tile of a job."""

import os
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, Self

from ..machine.metrics import Meter

SUMMED = ("uploads", "upload_bytes", "downloads", "download_bytes", "chunks", "batches")
HIGHEST = ("peak_bytes", "pieces")


class Status(StrEnum):
    PENDING = "pending"
    DONE = "done"
    KEPT = "kept"  # its output was there already
    FAILED = "failed"


def name_of(entry: dict[str, Any]) -> str:
    """Of a tile in a report. Early reports have only its path."""
    return entry.get("name") or os.path.basename(entry["input"])


@dataclass(kw_only=True)
class TileRecord:
    """The fields are the keys of the tile's entry in the report, which docs/formats.md describes."""

    input: str
    name: str = ""  # the file's, after the subfolder that the output mirrors
    output: str | None
    context: bool
    status: Status = Status.PENDING
    points: int
    frame: dict[str, Any] | None = None
    error: str | None = None
    engine: str | None = None
    worker: str | None = None
    decoder: str | None = None
    encoder: str | None = None
    halo_points: int | None = None
    output_bytes: int | None = None
    withheld_points: int | None = None
    noise_points: int | None = None
    water_points: int | None = None
    has_heights: bool | None = None
    class_points: dict[str, int] | None = None
    overwritten_points: dict[str, int] | None = None
    confusion: list[list[int]] | None = None
    missing_neighbors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    uploads: int = 0
    upload_bytes: int = 0
    downloads: int = 0
    download_bytes: int = 0
    peak_bytes: int = 0
    chunks: int = 0
    batches: int = 0
    pieces: int = 0

    def __post_init__(self) -> None:
        self.name = name_of(vars(self))

    @classmethod
    def of_entry(cls, entry: dict[str, Any]) -> Self:
        known = {own.name: entry[own.name] for own in fields(cls) if own.name in entry}
        return replace(cls(**known), status=Status(entry["status"]))

    def entry(self) -> dict[str, Any]:
        return vars(self) | {"status": self.status.value}

    def add_cost(self, meter: Meter) -> None:
        """Counts one task on the tile: locating it, cutting its strips or enriching it."""
        spent = meter.seconds()
        self.seconds = {stage: round(self.seconds.get(stage, 0) + spent[stage], 6) for stage in spent}
        for name in SUMMED:
            setattr(self, name, getattr(self, name) + getattr(meter, name))
        for name in HIGHEST:
            setattr(self, name, max(getattr(self, name), getattr(meter, name)))
        self.notes = list(dict.fromkeys(self.notes + meter.notes))
