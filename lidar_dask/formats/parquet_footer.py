"""Joins row groups that Arrow wrote as separate files. Arrow uses one core per file, so this lets us use them all.

Their pages stay as they are, and only the offsets in the footer change. A footer is a struct in Thrift's compact
protocol, and is held here as {field number: (type, value)}.
"""

import io
import struct
from typing import Any

Struct = dict[int, tuple[int, Any]]

MAGIC = b"PAR1"
TRUE, FALSE, BYTE, INT16, INT32, INT64, DOUBLE, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12
LONG_LIST = 15  # a list this long stores its length separately, not in the byte that gives its items' type
# Field numbers in the file's metadata, in a row group, and in a column chunk.
FILE_ROWS, FILE_GROUPS = 3, 4
GROUP_CHUNKS, GROUP_ROWS, GROUP_OFFSET, GROUP_ORDINAL = 1, 3, 5, 7
CHUNK_OFFSET, CHUNK_METADATA, PAGE_OFFSETS = 2, 3, (9, 10, 11)


def split(file: memoryview) -> tuple[memoryview, Struct]:
    """A file's pages, and its footer."""
    (size,) = struct.unpack("<I", file[-8:-4])
    return file[len(MAGIC) : -8 - size], _read(io.BytesIO(file[-8 - size : -8]), STRUCT)


def moved_groups(footer: Struct, start: int) -> list[Struct]:
    """A file's row groups, updated for pages moved to `start`. The file must have no page index or Bloom filter."""

    def move(fields: Struct, *numbers: int) -> None:
        for number in numbers:
            if offset := fields.get(number, (INT64, 0))[1]:  # 0 means that there is none
                fields[number] = INT64, offset + start - len(MAGIC)

    groups = _items(footer, FILE_GROUPS)
    for group in groups:
        move(group, GROUP_OFFSET)
        for chunk in _items(group, GROUP_CHUNKS):
            move(chunk, CHUNK_OFFSET)
            move(chunk[CHUNK_METADATA][1], *PAGE_OFFSETS)
    return groups


def ending(footer: Struct, groups: list[Struct]) -> bytes:
    """The last bytes of the joined file: `footer`, with its row groups replaced by `groups`."""
    groups = [group | {GROUP_ORDINAL: (INT16, number)} for number, group in enumerate(groups)]
    rows = sum(group[GROUP_ROWS][1] for group in groups)
    data = bytearray()
    _write(data, STRUCT, footer | {FILE_ROWS: (INT64, rows), FILE_GROUPS: (LIST, (STRUCT, groups))})
    return bytes(data) + struct.pack("<I", len(data)) + MAGIC


def _items(fields: Struct, number: int) -> list[Struct]:
    _, (_, items) = fields[number]
    return items


def _read_varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift


def _read(stream: io.BytesIO, kind: int) -> Any:
    if kind in (INT16, INT32, INT64):
        zigzag = _read_varint(stream)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == LIST:
        length, item_kind = divmod(stream.read(1)[0], 16)
        length = _read_varint(stream) if length == LONG_LIST else length
        return item_kind, [_read(stream, item_kind) for _ in range(length)]
    if kind == STRUCT:
        fields: Struct = {}
        number = 0
        while head := stream.read(1)[0]:
            step, field_kind = divmod(head, 16)
            number = number + step if step else _read(stream, INT16)
            fields[number] = field_kind, None if field_kind in (TRUE, FALSE) else _read(stream, field_kind)
        return fields
    return stream.read(_read_varint(stream) if kind == BINARY else {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind])


def _write_varint(data: bytearray, value: int) -> None:
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)


def _write(data: bytearray, kind: int, value: Any) -> None:
    if kind in (INT16, INT32, INT64):
        _write_varint(data, value << 1 ^ value >> 63)
    elif kind == LIST:
        item_kind, items = value
        data.append(min(len(items), LONG_LIST) << 4 | item_kind)
        if len(items) >= LONG_LIST:
            _write_varint(data, len(items))
        for item in items:
            _write(data, item_kind, item)
    elif kind == STRUCT:
        last = 0
        for number, (field_kind, field) in sorted(value.items()):
            step, last = number - last if number - last < 16 else 0, number
            data.append(step << 4 | field_kind)
            if not step:
                _write(data, INT16, number)
            if field is not None:
                _write(data, field_kind, field)
        data.append(0)
    else:
        if kind == BINARY:
            _write_varint(data, len(value))
        data += value
