"""The fields that points can carry by name: those of their point format, and extra dimensions of one number."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..engines.base import Array, Codec, Session
from ..errors import TileError
from ..formats.class_layer import DECIDING_BYTES, as_bytes
from ..formats.extra_bytes import HAS_OFFSET, HAS_SCALE, read_dimensions
from ..formats.header import BASE_LENGTHS, Header
from ..formats.records import Field, standard_fields
from ..formats.source import Source
from ..spec.steps import CLASS_BYTES
from ..text import suggestion


def named_fields(header: Header, names: Sequence[str]) -> dict[str, Field]:
    """A scaled extra dimension gives float64, as coordinates do. Its no_data value is a number like any other."""
    fields = standard_fields(header)
    for dimension in read_dimensions(header)[0]:
        (stored, count), descriptor = dimension.layout, dimension.descriptor
        if count == 1 and dimension.name not in fields:
            options = int(descriptor["options"]) * dimension.is_scaled
            scale = float(descriptor["scale"][0]) if options & HAS_SCALE else float(dimension.is_scaled)
            offset = float(descriptor["offset"][0]) if options & HAS_OFFSET else 0.0
            start = BASE_LENGTHS[header.point_format] + dimension.start
            fields[dimension.name] = Field(start, stored, scale=scale, offset=offset)
    fields = {name.lower(): field for name, field in fields.items()} | fields
    for name in names:
        if name not in fields:
            raise TileError(f"Its points have no field {name}{suggestion(name, fields)}. Leave the tile out.")
    return {name: fields[name] for name in names}


def field_values(session: Session, records: Array, field: Field) -> Array:
    """One field of some records, on the engine."""
    aligned = records[:, field.start : field.start + field.stored.itemsize].copy()
    return session.upload(replace(field, start=0).values(aligned))


def carried_values(
    session: Session, codec: Codec, source: Source, chunks: slice, names: Sequence[str]
) -> dict[str, Array]:
    """The fields of some chunks' points. That takes a pass through their records, beside the one for coordinates."""
    fields = named_fields(source.header, names)
    are_standard = all(field.start < BASE_LENGTHS[source.header.point_format] for field in fields.values())
    records = codec.record_codec(source).read(session, source, chunks, list(fields.values()) if are_standard else None)
    return {name: field_values(session, records, field) for name, field in fields.items()}


def from_class_bytes(class_bytes: Array, header: Header, name: str) -> Array:
    """One of the fields that are IN_CLASS_BYTES, on the engine that has those."""
    if name == CLASS_BYTES:
        return class_bytes
    field = standard_fields(header)[name]
    values = as_bytes(class_bytes)[:, field.start - DECIDING_BYTES.start] & np.uint8(field.mask)
    return values >> np.uint8(field.shift) if field.shift else values
