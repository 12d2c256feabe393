"""Reads LAS files independently of lidar-dask: the structure by hand, the points through LASzip."""

import io
import json
import struct

import laspy
import laszip
import lazrs
import numpy as np

OURS = {(b"laszip encoded", 22204), (b"LASF_Spec", 4), (b"lidar-dask", 1)}


class Raw:
    def __init__(self, path):
        self.data = data = path.read_bytes()
        size, self.start, count, self.format, self.length, self.count = struct.unpack_from("<HIIBHI", data, 94)
        self.vlrs, self.evlrs, at = [], [], size
        while len(self.vlrs) < count and at + 54 <= self.start:
            at = self._record(self.vlrs, at, "<2x16sHH32s")
        self.padding = data[at : self.start]
        if data[25] >= 4:
            at, count, self.count = struct.unpack_from("<QIQ", data, 235)
            for _ in range(count):
                at = self._record(self.evlrs, at, "<2x16sHQ32s")

    def _record(self, records, at, layout):
        user, number, size, description = struct.unpack_from(layout, self.data, at)
        at += struct.calcsize(layout)
        records.append(((user.partition(b"\0")[0], number), description, self.data[at : at + size]))
        return at + size

    def payloads(self, user, number):
        return [data for key, _, data in self.vlrs + self.evlrs if key == (user, number)]

    def records(self):
        if self.format < 64 or not self.count:
            return np.frombuffer(self.data, np.uint8, self.count * self.length, self.start).reshape(-1, self.length)
        records = np.empty(self.count * self.length, np.uint8)
        (settings,) = self.payloads(b"laszip encoded", 22204)
        if settings[12:16] == b"\xff" * 4 and not all(count for count, _ in self.chunks()[1]):  # beyond LASzip
            chunks = [(count, data) for count, data in self.chunks()[1] if count]
            table = [(count, len(data)) for count, data in chunks]
            lazrs.decompress_points_with_chunk_table(b"".join(data for _, data in chunks), settings, records, table)
        else:
            laszip.LasUnZipper(io.BytesIO(self.data)).decompress_into(records)
        return records.reshape(-1, self.length)

    def chunks(self):
        """The LASzip record, and each chunk's points and bytes."""
        vlr = lazrs.LazVlr(self.payloads(b"laszip encoded", 22204)[0])
        stream = io.BytesIO(self.data)
        stream.seek(self.start)
        at, left, chunks = self.start + 8, self.count, []
        for count, size in lazrs.read_chunk_table(stream, vlr):
            chunks.append((min(count, left), self.data[at : at + size]))
            at, left = at + size, left - min(count, left)
        return vlr, chunks

    def provenance(self):
        return json.loads(b"".join(self.payloads(b"lidar-dask", 1)))


def assert_nothing_lost(source, output, columns=16):
    """Every byte of every point, the header and the records; and both laspy and LASzip read the output."""
    old, new = Raw(source), Raw(output)
    records = new.records()
    assert new.length == old.length + 4 * columns and new.format & 63 == old.format & 63
    assert np.array_equal(records[:, : old.length], old.records())
    assert new.data[:96] == old.data[:96] and new.data[107:227] == old.data[107:227] and new.padding == old.padding
    for before, after in ((old.vlrs, new.vlrs), (old.evlrs, new.evlrs)):
        kept = [
            [r for r in own if r[0] not in OURS and r[0][0] not in (b"copc", b"entwine")] for own in (before, after)
        ]
        assert kept[0] == kept[1]
    (descriptors,) = new.payloads(b"LASF_Spec", 4)
    assert descriptors.startswith(b"".join(old.payloads(b"LASF_Spec", 4)))
    las = laspy.read(output)
    assert len(las.points) == old.count
    for number, name in enumerate(list(las.point_format.extra_dimension_names)[-columns:]):
        assert las[name].tobytes() == records[:, old.length + 4 * number :][:, :4].tobytes()
    return las


def recompressed(output):
    """Each chunk, what lazrs makes of the same points, and the record length."""
    raw = Raw(output)
    records, (vlr, chunks), first = raw.records(), raw.chunks(), 0
    for count, data in chunks:
        stream = io.BytesIO()
        compressor = lazrs.LasZipCompressor(stream, vlr)
        compressor.compress_many(records[first : first + count].tobytes())
        compressor.done()
        first += count
        yield data, stream.getvalue()[8:][: struct.unpack_from("<q", stream.getvalue())[0] - 8], raw.length


def layers_of(chunk, record_length, layers):
    sizes = np.frombuffer(chunk, "<u4", layers, record_length + 4).tolist()
    ends = record_length + 4 + 4 * layers + np.cumsum(sizes)
    return [chunk[end - size : end] for size, end in zip(sizes, ends, strict=True)]


def assert_new_layers_equal_lazrs(output, columns=16):
    point_format = Raw(output).format & 63
    for ours, theirs, length in recompressed(output):
        layers = {6: 9 - 30, 7: 10 - 36, 8: 11 - 38, 9: 10 - 59, 10: 12 - 67}[point_format] + length
        assert layers_of(ours, length, layers)[-4 * columns :] == layers_of(theirs, length, layers)[-4 * columns :]


def lazrs_chunk(records, point_format):
    extra = records.shape[1] - laspy.PointFormat(point_format).size
    usual = bytes(lazrs.LazVlr.new_for_compression(point_format, extra).record_data())
    data = lazrs.compress_points(
        lazrs.LazVlr(usual[:12] + struct.pack("<I", 1 << 30) + usual[16:]), records.tobytes(), False
    )
    return bytes(data[8 : struct.unpack_from("<q", data)[0]])


def rechunk(path, counts, variable=True, cut=0):
    """Rewrites a LAZ file with chunks of these sizes. The last one loses `cut` bytes."""
    raw = Raw(path)
    (old,) = raw.payloads(b"laszip encoded", 22204)
    new = old[:12] + struct.pack("<I", 0xFFFFFFFF if variable else counts[0]) + old[16:]
    vlr, parts = lazrs.LazVlr(new), np.split(raw.records(), np.cumsum(counts)[:-1])
    chunks = [lazrs_chunk(part, raw.format & 63) if len(part) else b"" for part in parts]
    chunks[-1] = chunks[-1][: len(chunks[-1]) - cut]
    table = io.BytesIO()
    lazrs.write_chunk_table(table, list(zip(counts, map(len, chunks), strict=True)), vlr)
    end = struct.pack("<q", raw.start + 8 + sum(map(len, chunks)))
    path.write_bytes(raw.data[: raw.start].replace(old, new) + end + b"".join(chunks) + table.getvalue())
    return path


AT_BOUNDS = 179  # in the header: the highest x, the lowest x, and so for y and z


def patch(path, offset, layout, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, offset, *values)
    path.write_bytes(data)
    return path
