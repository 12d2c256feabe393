"""An input's fields as the columns of a table, and the one list of columns that a job's Parquet files share."""

from collections.abc import Iterable

import laspy
import numpy as np

from .extra_bytes import Schema
from .header import Header

Fields = list[list[str]]  # name and NumPy type


def own_fields(header: Header, schema: Schema, records: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The input's fields, under names that differ even where letter case is ignored, as in SQL."""
    records = np.empty((0, header.record_length), np.uint8) if records is None else records
    layout = laspy.PointFormat(header.point_format)
    standard = np.ascontiguousarray(records[:, : schema.base_length]).reshape(-1).view(layout.dtype())
    points = laspy.PackedPointRecord(standard, layout)
    fields = {
        axis: standard[axis.upper()] * scale + offset
        for axis, scale, offset in zip("xyz", header.scale, header.offset, strict=True)
    }
    fields |= {name: np.asarray(points[name]) for name in list(layout.dimension_names)[3:]}
    taken = {*fields, *(column.name for column in schema.columns)}
    for dimension in schema.kept:
        values = dimension.values(records[:, schema.base_length :])
        for element in range(values.shape[1]):
            name = (dimension.name or "unnamed") + (f"_{element}" if values.shape[1] > 1 else "")
            while name.lower() in taken:
                name += "_extra"
            taken.add(name.lower())
            fields[name] = values[:, element]
    return fields


def field_types(header: Header, schema: Schema) -> Fields:
    return [[name, values.dtype.name] for name, values in own_fields(header, schema).items()]


def union(each: Iterable[Fields]) -> Fields:
    """One list for a whole job, so that its files open as one table. A tile's missing fields are null."""
    merged: dict[str, list[str]] = {}
    for fields in each:
        for name, kind in fields:
            entry = merged.setdefault(name.lower(), [name, kind])
            entry[1] = kind if kind == entry[1] else np.promote_types(entry[1], kind).name
    return list(merged.values())


def column_values(own: dict[str, np.ndarray], fields: Fields) -> dict[str, np.ndarray]:
    """A tile's fields under the names of the job's columns. A column that is left out is null for this tile."""
    columns = {name.lower(): name for name, _ in fields}
    return {columns[name.lower()]: values for name, values in own.items() if name.lower() in columns}
