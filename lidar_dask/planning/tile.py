"""What a plan knows of one tile from its name and its header."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..formats.crs import Crs
from ..formats.fields import Fields
from ..formats.provenance import Provenance
from ..spec.url import TILE_SUFFIXES, file_name, is_url
from ..tiles.footprints import Footprint, are_near

CLAIM_SLACK = 1.0  # metres by which points may lie outside a header that counts as right


@dataclass
class PlannedTile:
    path: str
    context: bool
    output: str | None = None
    format: str = ""
    points: int = 0
    is_huge: bool = False  # whether it may be cut into parts
    record_length: int = 0
    is_laz: bool = False
    claimed_box: list[float] | None = None  # the header's, in metres, unless that cannot be right
    crs: Crs = field(default_factory=Crs)
    field_names: list[str] = field(default_factory=list)  # these three for a Parquet output
    fields: Fields = field(default_factory=list)  # those that it carries
    has_no_data: bool = False
    previous: Provenance | None = None  # of its present output, in whatever state
    existing: Provenance | None = None  # the same, if that is whole, has these settings, and may be kept
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    subfolder: str = ""  # of the output folder
    size: int = 0  # these two of the file
    stamp: str = ""
    header_fits: bool = False  # whether the claimed box holds the first point, or there are no points
    outside: bool = False  # whether --bounds has made it context
    must_be_read: bool = False  # it was named as context too, so its header is not enough

    @property
    def frame(self) -> dict[str, Any] | None:
        """For the report, until its points show where it lies."""
        return None if self.error else self.crs.summary(self.claimed_box)

    @property
    def name(self) -> str:
        return os.path.join(self.subfolder, file_name(self.path))

    @property
    def stem(self) -> str:
        """Its name without .las, .laz or .copc.laz."""
        suffix = next((suffix for suffix in TILE_SUFFIXES if self.name.lower().endswith(suffix)), "")
        return self.name[: len(self.name) - len(suffix)]

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)

    @property
    def may_go_unread(self) -> bool:
        return self.outside and self.header_fits and not self.must_be_read

    def in_metres(self, box: Sequence[float]) -> list[float]:
        return [value * self.crs.unit[0] for value in box]

    def claims(self, footprint: Footprint) -> bool:
        """Whether the header's box holds all of these."""
        corners = (corner * 2 for box in footprint for corner in (box[:2], box[2:]))
        return all(self.claimed_box and are_near([corner], [self.claimed_box], CLAIM_SLACK) for corner in corners)
