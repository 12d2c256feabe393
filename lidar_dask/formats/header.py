"""Reads a LAS header and its records, trusting no count or offset in them."""

import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..errors import TileError, damaged
from ..spec.grid import Triple

Reader = Callable[[int, int], bytes]  # takes an offset and a size; returns fewer bytes only at the file's end
Key = tuple[str, int]

LASZIP: Key = ("laszip encoded", 22204)
EXTRA_BYTES: Key = ("LASF_Spec", 4)
BASE_LENGTHS = (20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67)  # of each point format's record
HEADER_SIZES = (227, 227, 227, 235, 375, 393)  # of each minor version
VLR = struct.Struct("<2s16sHH32s")
EVLR = struct.Struct("<2s16sHQ32s")
MAX_POINTS = 2**31 - 2**27  # leaves room for a halo
MAX_RECORDS = 100_000
MAX_LOADED = 1 << 26  # the size in bytes of the largest EVLR that we load
INTERPRETED = ("LASF_Projection", "copc", "liblas")

# Offsets of the header's fields.
AT_HEADER_SIZE, AT_DATA_OFFSET, AT_LEGACY_COUNT, AT_SCALE, AT_WAVEFORM, AT_EVLRS = 94, 96, 107, 131, 227, 235
AT_ENCODING, WKT_BIT = 6, 16

LOOKS = {
    b"PK\x03\x04": "a ZIP archive. Unpack it first",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"7z\xbc\xaf": "a 7-Zip archive. Unpack it first",
    b"PAR1": "a Parquet file. Give the LAS or LAZ file that it came from",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    b"<": "an HTML or XML page, probably a server's error message. Download it again",
    b"{": "JSON text, probably a server's error message. Download it again",
    b"\0\0\0\0": "zeros, as an interrupted download leaves. Download it again",
}


@dataclass(frozen=True)
class Record:
    """A VLR or an EVLR."""

    key: Key
    head: bytes
    data: bytes  # empty for an EVLR that we only copy
    start: int = -1  # where its data starts in the input, or -1 for a new record
    size: int = 0

    @classmethod
    def new(cls, key: Key, description: str, data: bytes) -> "Record":
        return cls(key, VLR.pack(b"", key[0].encode(), key[1], len(data), description.encode()), data)

    def holds(self, offset: int) -> bool:
        return 0 <= self.start <= offset < self.start + self.size


@dataclass(frozen=True)
class Header:
    raw: bytes
    file_size: int
    minor_version: int
    point_format: int
    compressed: bool
    record_length: int
    count: int
    scale: Triple
    offset: Triple
    bounds: tuple[float, float, float, float]  # as claimed: x0, y0, x1, y1
    vlrs: tuple[Record, ...]
    padding: bytes  # between the VLRs and the points
    data_offset: int
    evlrs: tuple[Record, ...]
    waveform_offset: int
    notes: tuple[str, ...]

    @property
    def wkt_bit(self) -> bool:
        """Whether the CRS is in the WKT record, and not in the GeoTIFF keys."""
        return bool(self.raw[AT_ENCODING] & WKT_BIT)

    @property
    def middle(self) -> list[float]:
        """The centre of the bounds that the header claims."""
        claims = struct.iter_unpack("<2d", self.raw[AT_SCALE + 48 : AT_SCALE + 96])
        return [(most + least) / 2 for most, least in claims]

    @property
    def extra_length(self) -> int:
        return self.record_length - BASE_LENGTHS[self.point_format]

    @property
    def data_end(self) -> int:
        """The latest offset at which the point data can end. In LAZ, that includes the chunk table."""
        starts = [self.waveform_offset, *(record.start - EVLR.size for record in self.evlrs[:1])]
        return min((start for start in starts if self.data_offset <= start <= self.file_size), default=self.file_size)

    def holds(self, low: Iterable[float], high: Iterable[float]) -> bool:
        """Whether the header's bounds contain these lowest and highest integer coordinates."""
        claims = struct.iter_unpack("<2d", self.raw[AT_SCALE + 48 : AT_SCALE + 96])
        return all(
            least - 2 * abs(scale) <= value * scale + offset <= most + 2 * abs(scale)
            for (most, least), scale, offset, *values in zip(claims, self.scale, self.offset, low, high, strict=True)
            for value in values
        )

    def records(self, key: Key) -> list[Record]:
        return [record for record in self.vlrs + self.evlrs if record.key == key]


def read_header(read: Reader, file_size: int, tail: bool = True) -> Header:
    """Without `tail` the extended records are left out, so that a file cut short can still be recognised."""
    start = read(0, HEADER_SIZES[-1])
    _check_signature(start)
    major, minor = start[24:26]
    header_size, data_offset, vlr_count, format_byte, record_length, count = struct.unpack_from(
        "<HIIBHI", start, AT_HEADER_SIZE
    )
    if major != 1 or minor >= len(HEADER_SIZES):
        raise TileError(
            f"LAS {major}.{minor} is not a version that we know. Convert it to LAS 1.4, for instance with PDAL."
        )
    if not HEADER_SIZES[4 if minor >= 4 else 0] <= header_size <= data_offset:
        raise damaged(
            f"The header was never finished: it has size {header_size}, and the points start at {data_offset}"
        )
    if data_offset > file_size:
        raise damaged(f"The file ends at byte {file_size:,}, before its points start at {data_offset:,}")
    point_format = format_byte & 0x3F
    if point_format >= len(BASE_LENGTHS) or record_length < BASE_LENGTHS[point_format]:
        raise damaged(f"There is no point format {point_format} with records of {record_length} bytes")
    numbers = struct.unpack_from("<12d", start, AT_SCALE)
    if not all(1e-15 < abs(scale) < 1e5 for scale in numbers[:3]) or not all(
        abs(offset) < 1e11 for offset in numbers[3:6]
    ):
        raise damaged(f"The scales {numbers[:3]} and offsets {numbers[3:6]} cannot be right")

    waveform_offset = evlr_offset = evlr_count = 0
    if minor >= 3 and header_size >= HEADER_SIZES[3]:
        (waveform_offset,) = struct.unpack_from("<Q", start, AT_WAVEFORM)
    if minor >= 4:
        evlr_offset, evlr_count, long_count = struct.unpack_from("<QIQ", start, AT_EVLRS)
        count, evlr_count = long_count or count, evlr_count if tail else 0
    if count > MAX_POINTS:
        raise TileError(
            f"The header claims {count:,} points, and a tile can have {MAX_POINTS:,}. "
            "Split the file if that is true; otherwise it is damaged."
        )

    notes = []
    vlrs = _read_records(read, VLR, header_size, data_offset, vlr_count)
    if len(vlrs) < vlr_count:
        notes.append("The header counts more VLRs than there are; the output has the true count.")
    evlrs = _read_records(read, EVLR, evlr_offset, file_size, evlr_count) if evlr_offset >= data_offset else []
    if len(evlrs) < evlr_count and evlr_offset:
        raise damaged(f"The file holds {len(evlrs)} of the {evlr_count} extended records that its header promises")
    vlrs_end = vlrs[-1].start + vlrs[-1].size if vlrs else header_size
    if data_offset - vlrs_end > MAX_LOADED:
        raise damaged(f"There are {data_offset - vlrs_end:,} unexplained bytes before the points")
    x1, x0, y1, y0 = (value if math.isfinite(value) else 0.0 for value in numbers[6:10])
    return Header(
        raw=read(0, header_size),
        file_size=file_size,
        minor_version=minor,
        point_format=point_format,
        compressed=bool(format_byte & 0xC0),
        record_length=record_length,
        count=count,
        scale=numbers[:3],
        offset=numbers[3:6],
        bounds=(x0, y0, x1, y1),
        vlrs=tuple(vlrs),
        padding=read(vlrs_end, data_offset - vlrs_end),
        data_offset=data_offset,
        evlrs=tuple(evlrs),
        waveform_offset=waveform_offset,
        notes=tuple(notes),
    )


def _check_signature(start: bytes) -> None:
    if not start:
        raise TileError("The file is empty (0 bytes). Download or copy it again.")
    if not start.startswith(b"LASF"):
        text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
        look = next((look for magic, look in LOOKS.items() if text.startswith(magic)), None)
        look = (
            look
            or f"{'text' if start.isascii() else 'another kind of data'}. Convert it to LAS, for instance with PDAL"
        )
        raise TileError(f"This is not a LAS or LAZ file: it looks like {look}.")
    if len(start) < HEADER_SIZES[0]:
        raise damaged(f"The file ends after {len(start)} bytes, inside its header")


def _read_records(read: Reader, layout: struct.Struct, offset: int, end: int, count: int) -> list[Record]:
    """Reads up to `count` records, and stops at the first that does not fit before `end`."""
    records: list[Record] = []
    while len(records) < count and offset + layout.size <= end:
        if len(records) == MAX_RECORDS:
            raise damaged(f"The header claims {count:,} records")
        head = read(offset, layout.size)
        _, user, number, size, _ = layout.unpack(head)
        key, offset = (user.partition(b"\0")[0].decode("latin-1"), number), offset + layout.size
        if offset + size > end:
            break
        loaded = layout is VLR or ((key[0] in INTERPRETED or key == EXTRA_BYTES) and size <= MAX_LOADED)
        records.append(Record(key, head, read(offset, size) if loaded else b"", offset, size))
        offset += size
    return records
