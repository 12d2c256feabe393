"""An input's fields as the columns of a table, and the one list of columns that a job's Parquet files share."""

from collections.abc import Iterable

import laspy
import numpy as np
import pyarrow as pa

from .extra_bytes import Schema
from .header import Header

Fields = list[list[str]]  # pairs of a name and a type, which is a NumPy type's name or DECIMAL
DECIMAL = "decimal20"  # holds both int64 and uint64
COORDINATES = ("x", "y", "z")


def own_fields(header: Header, schema: Schema, records: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The input's fields, under names that differ even where letter case is ignored, as in SQL.

    An extra dimension that has a no_data value is a masked array.
    """
    records = np.empty((0, header.record_length), np.uint8) if records is None else records
    layout = laspy.PointFormat(header.point_format)
    standard = np.ascontiguousarray(records[:, : schema.base_length]).reshape(-1).view(layout.dtype())
    points = laspy.PackedPointRecord(standard, layout)
    fields = {
        axis: standard[axis.upper()] * scale + offset
        for axis, scale, offset in zip("xyz", header.scale, header.offset, strict=True)
    }
    fields |= {name: np.asarray(points[name]) for name in list(layout.dimension_names)[3:]}
    taken = {*fields, *(column.name.lower() for column in schema.columns)}
    for dimension in schema.carried:
        values = dimension.values(records[:, schema.base_length :])
        for element in range(values.shape[1]):
            name = (dimension.name or "unnamed") + (f"_{element}" if values.shape[1] > 1 else "")
            while name.lower() in taken:
                name += "_extra"
            taken.add(name.lower())
            fields[name] = values[:, element]
    return fields


def union(each: Iterable[Fields]) -> Fields:
    """Merges the tiles' fields, so that a job's files open as one table. A field that a tile lacks is null.

    No value is rounded. If no type can hold a field's values in two tiles, it gets a second column, such as id_int64.
    """
    merged: dict[str, list[str]] = {}
    for fields in each:
        for name, kind in fields:
            entry = merged.setdefault(name.lower(), [name, kind])
            if common := _common_type(entry[1], kind):
                entry[1] = common
            else:
                merged.setdefault(f"{name.lower()}_{kind}", [f"{name}_{kind}", kind])
    return list(merged.values())


def _common_type(one: str, other: str) -> str | None:
    """The narrowest type that holds every value of both."""
    if one == other:
        return one
    whole = [kind == DECIMAL or np.dtype(kind).kind in "iu" for kind in (one, other)]
    if not {one, other} & {DECIMAL, "int64", "uint64"}:
        return np.promote_types(one, other).name
    if not all(whole):
        return None
    exact = DECIMAL not in (one, other) and np.promote_types(one, other).kind != "f"
    return np.promote_types(one, other).name if exact else DECIMAL


def _column_for(name: str, kind: str, fields: Fields) -> str | None:
    """The column that holds a tile's field exactly."""
    names = name.lower(), f"{name.lower()}_{kind}"
    return next(
        (column for column, stored in fields if column.lower() in names and _common_type(stored, kind) == stored), None
    )


def lost_fields(tile_fields: Fields, fields: Fields) -> set[str]:
    """The names, in lower case, of a tile's fields that these columns do not hold exactly."""
    return {name.lower() for name, kind in tile_fields if _column_for(name, kind, fields) is None}


def column_values(tile_values: dict[str, np.ndarray], fields: Fields) -> dict[str, np.ndarray]:
    """A tile's fields under the names of the job's columns. A column that is left out is null for this tile."""
    return {
        column: values
        for name, values in tile_values.items()
        if (column := _column_for(name, values.dtype.name, fields))
    }


def arrow_type(kind: str) -> pa.DataType:
    return pa.decimal128(20, 0) if kind == DECIMAL else pa.from_numpy_dtype(np.dtype(kind))
