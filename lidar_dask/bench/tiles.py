"""The benchmark tile, blocks of it, and its variants."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import laspy
import lazrs
import numpy as np

from ..demo import write_town
from ..errors import RequestError
from ..formats.header import AT_SCALE


@dataclass(frozen=True)
class BenchTile:
    path: Path
    arrays: Path  # .npz of xyz and classification
    count: int
    size: tuple[float, float]


def build_tile(samples: list[str], points: int, folder: Path) -> BenchTile:
    """The samples merged, ordered by GPS time, and repeated side by side to at least that many points."""
    paths = [
        file
        for sample in map(Path, samples)
        for file in (sorted(sample.glob("*.la[sz]")) if sample.is_dir() else [sample])
    ]
    try:
        parts = [laspy.read(path) for path in (paths if samples else write_town(folder / "town"))]
    except (OSError, ValueError, laspy.LaspyException, lazrs.LazrsError) as error:
        raise RequestError(f"A sample cannot be read: {error}. Give sound LAS or LAZ files.") from None
    if not sum(map(len, parts)) or len({part.points.array.dtype for part in parts}) > 1:
        raise RequestError("The samples must have points, all in one point format.")
    header = parts[0].header
    header.vlrs = [vlr for vlr in header.vlrs if vlr.user_id != "copc"]
    header.evlrs = None
    for part in parts[1:]:
        part.change_scaling(header.scales, header.offsets)
    scene = np.concatenate([part.points.array for part in parts])
    if "gps_time" in header.point_format.dimension_names:
        scene = scene[np.argsort(scene["gps_time"], kind="stable")]
    width, height = (int(np.ptp(scene[axis])) + 1 for axis in "XY")
    copies = math.ceil(points / len(scene))
    across = max(1, round(math.sqrt(copies * height / width)))
    records = np.tile(scene.view(np.uint8), copies).view(scene.dtype)
    for copy, own in enumerate(records.reshape(copies, -1)):
        own["X"] += copy % across * width
        own["Y"] += copy // across * height
    las = laspy.LasData(header, laspy.PackedPointRecord(records, header.point_format))
    tile = BenchTile(
        folder / "tile.laz",
        folder / "tile.npz",
        len(records),
        (min(across, copies) * width * header.scales[0], math.ceil(copies / across) * height * header.scales[1]),
    )
    las.write(tile.path)
    np.savez(tile.arrays, xyz=las.xyz, classification=np.asarray(las.classification))
    return tile


def converted(tile: BenchTile, point_format: int | None, suffix: str) -> Path:
    """The tile as LAS or LAZ, in its own point format or in one of 0 to 3."""
    path = tile.path.with_name(f"{tile.path.stem}{'' if point_format is None else point_format}.{suffix}")
    if not path.exists():
        las = laspy.read(tile.path)
        if point_format is not None:
            for name, most in (("classification", 31), ("return_number", 7), ("number_of_returns", 7)):
                las[name] = np.minimum(np.asarray(las[name]), most)
            las = laspy.convert(las, point_format_id=point_format)
        las.write(path)
    return path


def first_points(path: Path, folder: Path) -> Path:
    """A small tile of the same kind, to warm up with."""
    small = folder / f"small{path.suffix}"
    with laspy.open(path) as reader:
        laspy.LasData(reader.header, reader.read_points(10_000)).write(small)
    return small


def build_block(path: Path, size: tuple[float, float], shape: tuple[int, int], folder: Path) -> list[Path]:
    """Adjacent copies of a tile. Only the offsets and bounds in their headers differ."""
    folder.mkdir()
    data, paths = bytearray(path.read_bytes()), []
    numbers = np.array(struct.unpack_from("<12d", data, AT_SCALE))
    for i, j in np.ndindex(shape):
        x, y = i * size[0], j * size[1]
        struct.pack_into("<12d", data, AT_SCALE, *(numbers + np.array([0, 0, 0, x, y, 0, x, x, y, y, 0, 0])))
        paths.append(folder / f"{i}_{j}_{path.name}")
        paths[-1].write_bytes(data)
    return paths
