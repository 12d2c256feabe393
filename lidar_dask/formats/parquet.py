"""Parquet outputs: coordinates, each point's own fields, and the features."""

import base64
import json
from collections.abc import Iterable
from typing import Any, BinaryIO

import laspy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..machine.metrics import Meter
from .crs import Crs
from .extra_bytes import Schema
from .header import Header
from .provenance import PARQUET_KEY, Provenance
from .source import Source

ROW_GROUP = 1_000_000
MAX_RECORD_BYTES = 1 << 23  # readers refuse a large footer, in which Arrow stores the metadata twice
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


class ParquetWriter:
    def __init__(
        self, file: BinaryIO, source: Source, schema: Schema, crs: Crs, provenance: Provenance, meter: Meter
    ) -> None:
        self._header, self._schema, self._meter = source.header, schema, meter
        header = source.header
        types = [*provenance.fields, *([column.name, "float32"] for column in schema.columns)]
        tail = header.data_end if header.compressed else source.chunks.offsets[-1]
        las: dict[str, Any] = {"scale": header.scale, "offset": header.offset}
        for name, where, data in (
            ("head", "before", source.data[: header.data_offset]),
            ("tail", "after", source.data[tail:]),
        ):
            las[name] = base64.b64encode(data.data).decode() if len(data) <= MAX_RECORD_BYTES else None
            if las[name] is None:
                meter.notes.append(
                    f"The records {where} its points, such as waveforms, are too large for Parquet's metadata, "
                    "and are left out. LAS and LAZ outputs keep them."
                )
        metadata = {PARQUET_KEY: provenance.text(), "crs": crs.wkt or "", "las": json.dumps(las)}
        self._table = pa.schema([(name, pa.from_numpy_dtype(np.dtype(kind))) for name, kind in types], metadata)
        floats = [name for name, kind in types if kind.startswith("float")]
        self._writer = pq.ParquetWriter(
            file,
            self._table,
            compression="zstd",
            use_dictionary=[name for name, _ in types if name not in floats],
            use_byte_stream_split=floats,
        )

    def add(self, records: np.ndarray, rows: np.ndarray) -> None:
        with self._meter.stage("encode"):
            values = {name.lower(): own for name, own in own_fields(self._header, self._schema, records).items()}
            values |= {column.name: rows[:, place] for place, column in enumerate(self._schema.columns)}
            arrays = [
                pa.array(values[f.name.lower()].astype(f.type.to_pandas_dtype()))
                if f.name.lower() in values
                else pa.nulls(len(rows), f.type)
                for f in self._table
            ]
        with self._meter.stage("write"):
            self._writer.write_table(pa.Table.from_arrays(arrays, schema=self._table), ROW_GROUP)

    def close(self) -> None:
        """Needed after an error too, or Arrow would write to a closed file later."""
        with self._meter.stage("write"):
            self._writer.close()
