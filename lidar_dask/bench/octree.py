"""Writes points as COPC, which laspy cannot do, so that the benchmark has such an input."""

import io
import struct
from pathlib import Path

import laspy
import numpy as np

from ..formats import copc, laz
from ..formats.header import AT_DATA_OFFSET, AT_EVLRS, EVLR, LASZIP, Record
from ..formats.records import compress_chunk
from ..machine import host

DEPTH_SHARE = 4  # each level has this many times the points of the one above, as on a surface


def write_copc(las: laspy.LasData, path: Path, node_points: int = 15_000) -> None:
    """Each point gets a random level. Below the root, the hierarchy has a page for each octant."""
    depth = max(1, round(np.log(len(las) / node_points) / np.log(DEPTH_SHARE)))
    shares = float(DEPTH_SHARE) ** np.arange(depth + 1)
    levels = np.random.default_rng(0).choice(depth + 1, len(las), p=shares / shares.sum())
    xyz = las.xyz
    low, side = xyz.min(axis=0), float(np.ptp(xyz, axis=0).max()) + 1
    cells = ((xyz - low) / side * 2.0 ** levels[:, None]).astype(np.int64)
    codes = np.ravel_multi_index((levels, *cells.T), (depth + 1, *[2**depth] * 3))
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    records = las.points.array.view(np.uint8).reshape(len(las), -1)
    if max(map(len, groups)) > laz.CHUNK_POINTS:
        return write_copc(las, path, node_points // 2)
    chunks = host.parallel(lambda rows: compress_chunk(records[rows], las.point_format.id).tobytes(), groups)

    las.update_header()
    stream = io.BytesIO()
    las.header.set_compressed(True)
    las.header.write_to(stream)
    plain = stream.getvalue()
    settings = laz.Laszip(
        laz.LAYERED, laz.VARIABLE, laz.Laszip.standard(las.point_format.id, las.point_format.num_extra_bytes).items
    )
    laszip = Record.new(LASZIP, "", settings.pack())
    data_offset = len(plain) + 54 + copc.INFO_SIZE + len(laszip.head + laszip.data)
    counts, sizes = list(map(len, groups)), list(map(len, chunks))
    table = laz.pack_chunk_table(settings, counts, sizes)
    offsets = data_offset + 8 + np.cumsum([0, *sizes])

    nodes = {
        (int(levels[rows[0]]), *cells[rows[0]].tolist()): entry
        for rows, *entry in zip(groups, offsets, sizes, counts, strict=False)
    }
    for level, x, y, z in list(nodes):
        for up in range(1, level + 1):
            nodes.setdefault((level - up, x >> up, y >> up, z >> up), [0, 0, 0])
    root, pages = [((0, 0, 0, 0), *nodes.pop((0, 0, 0, 0)))], b""
    start = int(offsets[-1]) + len(table) + EVLR.size
    for octant in [key for key in nodes if key[0] == 1]:
        page = np.array(
            [(k, *v) for k, v in nodes.items() if tuple(c >> k[0] - 1 for c in k[1:]) == octant[1:]], copc.ENTRY
        )
        root.append((octant, start + len(pages), page.nbytes, -1))
        pages += page.tobytes()
    root_page = np.array(root, copc.ENTRY).tobytes()
    times = las.gps_time.min(), las.gps_time.max()
    info = struct.pack(
        "<5dQQ2d88x", *(low + side / 2), side / 2, side / 128, start + len(pages), len(root_page), *times
    )

    header = bytearray(plain[:375])
    struct.pack_into("<II", header, AT_DATA_OFFSET, data_offset, len(las.header.vlrs) + 2)
    struct.pack_into("<QI", header, AT_EVLRS, start - EVLR.size, 1)
    first = Record.new(copc.INFO, "", info)
    tail = EVLR.pack(b"", b"copc", copc.HIERARCHY[1], len(pages + root_page), b"") + pages + root_page
    with path.open("wb") as file:
        file.writelines(
            [
                header,
                first.head,
                info,
                plain[375:],
                laszip.head,
                laszip.data,
                struct.pack("<q", offsets[-1]),
                *chunks,
                table,
                tail,
            ]
        )
