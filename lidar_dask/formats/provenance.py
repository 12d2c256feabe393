"""What an output records of how it was made. docs/formats.md describes it."""

import json
import math
from dataclasses import dataclass, field
from itertools import starmap, zip_longest
from typing import Any, NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from .._version import VERSION
from ..errors import TileError
from ..storage import store_for
from ..storage.store import InputFile
from .header import AT_DATA_OFFSET, HEADER_SIZES, Key, Record
from .source import read_head

FORMAT_VERSION = 1
KEY: Key = ("lidar-dask", 1)
PARQUET_KEY = b"lidar-dask"
PARQUET_MAGIC, MAX_FOOTER_BYTES = b"PAR1", 1 << 28
OPTIONAL = ("missing_boxes", "ground_scale", "corrections", "copies", "revisions")
NO_COPIES, COPIES_COUNTED = "none", "counted twice"
SIZE_WIDTH = 20
RECORD_BYTES = 0xFFFF


class Neighbour(TypedDict):
    name: str
    digest: str
    box: list[float]


class Missing(NamedTuple):
    """A tile that an output lacks a halo from."""

    name: str
    box: list[float] | None  # None if nothing says where it lies


@dataclass(frozen=True)
class Provenance:
    settings: dict[str, Any]
    input: dict[str, str]  # name and digest
    footprint: list[list[float]]
    neighbors: list[Neighbour]
    missing: list[str]  # names of tiles nearby that it lacks a halo from
    engine: str
    fields: list[list[str]] = field(default_factory=list)  # of a Parquet file, before the features: name and type
    software: str = f"lidar-dask {VERSION}"
    version: int = FORMAT_VERSION
    # These are left out of the text while they are empty.
    missing_boxes: list[list[float] | None] = field(default_factory=list)  # one for each of `missing`
    ground_scale: list[float] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)  # see planning/corrections.py
    copies: str = ""  # where tiles overlap, what they were found to share: NO_COPIES or COPIES_COUNTED
    revisions: dict[str, int] = field(default_factory=dict)  # of the steps that are past their first

    @property
    def lacks(self) -> list[Missing]:
        return list(starmap(Missing, zip_longest(self.missing, self.missing_boxes[: len(self.missing)])))

    def check(self) -> None:
        """Raises unless the parts that resuming relies on have the right shape."""
        texts = [self.input["name"], self.input["digest"], *self.settings.keys(), *self.missing, *self.corrections]
        texts += self.revisions.keys()
        texts += [text for name, value in self.fields for text in (name, value)]
        texts += [other[key] for other in self.neighbors for key in ("name", "digest")]
        boxes = [*self.footprint, *(other["box"] for other in self.neighbors), *filter(None, self.missing_boxes)]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a name is not text")
        if not all(math.isfinite(x0 + y0 + x1 + y1) and x0 <= x1 and y0 <= y1 for x0, y0, x1, y1 in boxes):
            raise ValueError("a box is inside out")

    def text(self, size: int = 0) -> bytes:
        """As JSON. `size` is the whole file's, padded so that room for the text can be kept before it is known."""
        values = {name: value for name, value in vars(self).items() if value or name not in OPTIONAL}
        return f'{{"size":{size:{SIZE_WIDTH}d},{json.dumps(values, separators=(",", ":"))[1:]}'.encode()

    def records(self, size: int = 0) -> list[Record]:
        text = self.text(size)
        return [
            Record.new(KEY, "how the features were made", text[at : at + RECORD_BYTES])
            for at in range(0, len(text), RECORD_BYTES)
        ]


@dataclass(frozen=True)
class Existing:
    """What lies under an output's name."""

    provenance: Provenance | None  # None if it is not ours
    whole: bool = False
    stump: bool = False  # whoever made it, it is cut so short that nothing in it can be read


def read_existing(path: str) -> Existing:
    """An OSError is raised, not taken for a foreign file: it says nothing about what the file is."""
    with store_for(path).open(path) as file:
        parquet = file.read(0, 4) == PARQUET_MAGIC
        if _is_stump(file, parquet):
            return Existing(None, stump=True)
        return parse_existing(_parquet_text(file), None) if parquet else parse_existing(_las_text(file), file.size)


def parse_existing(text: bytes | str, size: int | None) -> Existing:
    """`size` is the file's, or None if its provenance is at its end, and so shows that it is whole."""
    try:
        values = json.loads(text)
        whole = values.pop("size") == size or size is None
        if values["version"] != FORMAT_VERSION:
            return Existing(None)
        provenance = Provenance(**{name: values[name] for name in Provenance.__dataclass_fields__ if name in values})
        provenance.check()
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return Existing(None)
    return Existing(provenance, whole)


def _is_stump(file: InputFile, parquet: bool) -> bool:
    """A Parquet file without its footer, or a LAS file that ends before its points begin."""
    if parquet:
        return file.size < 2 * len(PARQUET_MAGIC) or file.read(file.size - 4, 4) != PARQUET_MAGIC
    start = file.read(0, HEADER_SIZES[0])
    if len(start) < HEADER_SIZES[0]:
        return any(magic.startswith(start[:4]) for magic in (b"LASF", PARQUET_MAGIC))
    return start.startswith(b"LASF") and file.size < int.from_bytes(start[AT_DATA_OFFSET:][:4], "little")


def _las_text(file: InputFile) -> bytes:
    try:
        return b"".join(record.data for record in read_head(file).records(KEY))
    except TileError:
        return b""


def _parquet_text(file: InputFile) -> bytes:
    """The footer is read first and parsed from memory, since Arrow raises OSError for damage too."""
    size = int.from_bytes(file.read(max(file.size - 8, 0), 4), "little") + 8
    if size > min(file.size, MAX_FOOTER_BYTES):
        return b""
    footer = file.read(file.size - size, size)
    try:
        return (pq.read_metadata(pa.BufferReader(PARQUET_MAGIC + footer)).metadata or {}).get(PARQUET_KEY, b"")
    except (OSError, ValueError):
        return b""
