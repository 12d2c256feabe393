"""Extra Bytes descriptors: what the input's extra bytes are, and what the output's will be."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..errors import TileError
from ..spec.classes import PREDICTED_CLASS
from ..spec.functions import RESULT
from ..spec.recipe import MAX_DIMENSIONS, MAX_NAME_BYTES, Column
from .header import BASE_LENGTHS, EXTRA_BYTES, Header

DESCRIPTOR = np.dtype(
    [
        ("reserved", "V2"),
        ("type", "u1"),
        ("options", "u1"),
        ("name", "S32"),
        ("unused", "V4"),
        ("no_data", "<u8", 3),  # the bits of a uint64, an int64 or a double, by the type
        ("ranges", "V48"),
        ("scale", "<f8", 3),
        ("offset", "<f8", 3),
        ("description", "S32"),
    ]
)
TYPES = ("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f4", "<f8")
UNDESCRIBED = 0
HAS_NO_DATA, HAS_SCALE, HAS_OFFSET = 1, 8, 16
MAX_RECORD_LENGTH = 0xFFFF


@dataclass(frozen=True)
class Dimension:
    descriptor: np.ndarray  # of shape ()
    start: int  # among the extra bytes

    @classmethod
    def new(cls, name: str, kind: int, options: int, description: str, start: int) -> "Dimension":
        descriptor = np.zeros((), DESCRIPTOR)
        descriptor["name"], descriptor["description"] = name.encode(), description.encode()
        descriptor["type"], descriptor["options"] = kind, options
        return cls(descriptor, start)

    @property
    def name(self) -> str:
        return self.descriptor["name"].item().partition(b"\0")[0].decode("utf-8", "replace")

    @property
    def layout(self) -> tuple[np.dtype, int]:
        """The type of its elements, and their number."""
        kind = int(self.descriptor["type"])
        if kind == UNDESCRIBED:
            return np.dtype("u1"), int(self.descriptor["options"])
        return np.dtype(TYPES[(kind - 1) % 10]), (kind - 1) // 10 + 1

    @property
    def size(self) -> int:
        return self.layout[0].itemsize * self.layout[1]

    @property
    def is_scaled(self) -> bool:
        return bool(self.descriptor["type"] != UNDESCRIBED and self.descriptor["options"] & (HAS_SCALE | HAS_OFFSET))

    @property
    def has_no_data(self) -> bool:
        return bool(self.descriptor["type"] != UNDESCRIBED and self.descriptor["options"] & HAS_NO_DATA)

    def values(self, extra: np.ndarray) -> np.ndarray:
        """From the extra bytes of some records, with a column for each element; masked where there is no data."""
        (kind, count), options = self.layout, self.descriptor["options"]
        values = raw = np.ascontiguousarray(extra[:, self.start : self.start + self.size]).view(kind)
        if self.is_scaled:
            scale = self.descriptor["scale"][:count] if options & HAS_SCALE else np.ones(count)
            values = raw * scale + (self.descriptor["offset"][:count] if options & HAS_OFFSET else 0.0)
        if not self.has_no_data:
            return values
        no_data = self.descriptor["no_data"][:count].copy().view(f"<{kind.kind}8")
        if kind.kind != "f":
            return np.ma.array(values, mask=raw == no_data)
        with np.errstate(over="ignore"):
            return np.ma.array(values, mask=(raw == no_data.astype(kind)) | (np.isnan(raw) & np.isnan(no_data)))


def read_dimensions(header: Header) -> tuple[list[Dimension], list[str]]:
    """Dimensions with distinct names that cover the extra bytes exactly, from all records; and notes."""
    data = b"".join(record.data[: len(record.data) // 192 * 192] for record in header.records(EXTRA_BYTES))
    dimensions: list[Dimension] = []
    notes, names, end = [], set(), 0

    def add(dimension: Dimension) -> int:
        base, number = dimension.descriptor["name"].item().partition(b"\0")[0][: MAX_NAME_BYTES - 6], 1
        while dimension.name in names:
            number += 1
            dimension.descriptor["name"] = b"%s_%d" % (base, number)
        names.add(dimension.name)
        dimensions.append(dimension)
        return dimension.start + dimension.size

    for descriptor in np.frombuffer(data, DESCRIPTOR)[: 2 * MAX_DIMENSIONS]:
        dimension = Dimension(np.array(descriptor).copy(), end)
        if descriptor["type"] > 30 or end + dimension.size > header.extra_length:
            notes.append(f"The extra dimension {dimension.name} is not in the points, so its description is dropped.")
            break
        if dimension.name in names:
            notes.append(f"Two extra dimensions are named {dimension.name}; the second gets a number.")
        end = add(dimension) if dimension.size else end
    while end < header.extra_length:
        # laspy mistakes bits 3 and 4 of an undescribed run's length for a scale and an offset.
        size = min(header.extra_length - end, 0xE7)
        size = size & 0xE0 | 7 if size & (HAS_SCALE | HAS_OFFSET) else size
        end = add(Dimension.new("ExtraBytes", UNDESCRIBED, size, "undescribed in the input", end))
    return dimensions, notes


@dataclass(frozen=True)
class Schema:
    """The output's record: the standard fields, the input's extra dimensions that stay, then the columns."""

    base_length: int
    carried: tuple[Dimension, ...]
    columns: tuple[Column, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, header: Header, columns: Sequence[Column]) -> "Schema":
        dimensions, notes = read_dimensions(header)
        names = {column.name.lower() for column in columns}
        if replaced := [dimension.name for dimension in dimensions if dimension.name.lower() in names]:
            notes.append(f"Columns of the input are replaced: {', '.join(replaced)}.")
        carried = tuple(dimension for dimension in dimensions if dimension.name.lower() not in names)
        return cls(BASE_LENGTHS[header.point_format], carried, tuple(columns), tuple(notes))

    @property
    def has_class_column(self) -> bool:
        """Whether classes go to the last column, and not to the classification field."""
        return bool(self.columns) and self.columns[-1].feature is PREDICTED_CLASS

    @property
    def carried_bytes(self) -> np.ndarray:
        """Which of the input's extra bytes stay."""
        return np.array([byte for d in self.carried for byte in range(d.start, d.start + d.size)], np.int64)

    @property
    def extra_length(self) -> int:
        return sum(dimension.size for dimension in self.carried) + sum(column.dtype.itemsize for column in self.columns)

    @property
    def column_words(self) -> int:
        """How many float32 columns take as many bytes as its columns."""
        return -(-sum(column.dtype.itemsize for column in self.columns) // 4)

    @property
    def record_length(self) -> int:
        return self.base_length + self.extra_length

    def descriptors(self) -> bytes:
        """The output's Extra Bytes record. It gives no minimum or maximum for our columns."""
        if len(self.carried) + len(self.columns) > MAX_DIMENSIONS or self.record_length > MAX_RECORD_LENGTH:
            raise TileError(
                f"Its {len(self.carried)} extra dimensions and {len(self.columns)} new ones are more than a LAS record "
                "holds. Ask for fewer features, or give `format='parquet'`."
            )
        return b"".join(dimension.descriptor.tobytes() for dimension in self.carried) + _descriptors_of(self.columns)


@lru_cache(maxsize=16)
def _descriptors_of(columns: tuple[Column, ...]) -> bytes:
    return b"".join(_dimension_of(column).descriptor.tobytes() for column in columns)


def _dimension_of(column: Column) -> Dimension:
    feature, kind = column.feature, 1 + [np.dtype(name) for name in TYPES].index(column.dtype)
    what = feature.name if feature in (PREDICTED_CLASS, RESULT) else f"feature{feature.unit and ', ' + feature.unit}"
    return Dimension.new(column.name, kind, 0, f"lidar-dask {what}", 0)
