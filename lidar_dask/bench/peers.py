"""Other tools on the same points, each used as well as we know how. Every function runs in a process of its own."""

import importlib.util
import resource
import subprocess
import sys
import time
from pathlib import Path

import laspy
import numpy as np

from ..compute.computer import compute_features
from ..machine import host

K = 20
CLASSIFIED_POINTS, FITTED_POINTS = 4_000_000, 50_000


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def peak_memory() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status").read_text()  # ru_maxrss would include the parent's
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _pgeof(xyz: np.ndarray) -> np.ndarray:
    import pgeof

    local = np.subtract(xyz, xyz[0], out=np.empty(xyz.shape, np.float32), casting="same_kind")
    neighbours = pgeof.knn_search(local, local, K)[0]
    return pgeof.compute_features(local, neighbours.reshape(-1), np.arange(0, K * len(xyz) + 1, K, dtype=np.uint32))


def _jakteristics(xyz: np.ndarray) -> np.ndarray:
    import jakteristics

    return jakteristics.compute_features(
        np.ascontiguousarray(xyz), 1.0, num_threads=host.cores(), feature_names=jakteristics.FEATURE_NAMES[:16]
    )


TOOLS = {
    "ours": lambda xyz: compute_features(xyz, k=K, device="cpu"),
    "ours, radius": lambda xyz: compute_features(xyz, radius=1, device="cpu"),
    "ours, count": lambda xyz: compute_features(xyz, features="num_points_2m", device="cpu"),
    "pgeof": _pgeof,
    "jakteristics": _jakteristics,
}


def on_arrays(tool: str, arrays: Path) -> tuple[float, int]:
    """Seconds, and the process's peak memory."""
    xyz = np.load(arrays)["xyz"]
    TOOLS[tool](xyz[:2000])
    start = time.perf_counter()
    TOOLS[tool](xyz)
    return time.perf_counter() - start, peak_memory()


def laspy_and_pgeof(source: Path, target: Path) -> float:
    """Parallel LAZ both ways, and records packed in one pass. It writes pgeof's 11 columns, and has no halo."""
    start = time.perf_counter()
    las = laspy.read(source, laz_backend=laspy.LazBackend.LazrsParallel)
    features, header, old = _pgeof(las.xyz), las.header, las.points.array
    header.add_extra_dims([laspy.ExtraBytesParams(f"feature_{number}", "f4") for number in range(features.shape[1])])
    records = np.hstack([old.view(np.uint8).reshape(len(old), -1), features.view(np.uint8)])
    with laspy.open(target, "w", header=header, laz_backend=laspy.LazBackend.LazrsParallel) as writer:
        writer.write_points(
            laspy.PackedPointRecord(records.reshape(-1).view(header.point_format.dtype()), header.point_format)
        )
    return time.perf_counter() - start


def classify(labelled: Path, folder: Path, with_pdal: bool) -> tuple[float, int]:
    """Seconds and points, for the start of a tile: PDAL's ground and heights, pgeof's features, and a random forest.

    It has no halo, and the forest's fit is not timed.
    """
    from sklearn.ensemble import RandomForestClassifier

    source, with_heights, target = (folder / f"peer-{name}" for name in ("source.laz", "heights.las", "target.laz"))
    with laspy.open(labelled) as reader:
        las = laspy.LasData(reader.header, reader.read_points(CLASSIFIED_POINTS))
    labels = np.asarray(las.classification).copy()
    las.classification = np.ones_like(labels)
    las.write(source)

    start = time.perf_counter()
    las = laspy.read(source, laz_backend=laspy.LazBackend.LazrsParallel)
    inputs = [_pgeof(las.xyz), las.return_number, las.number_of_returns]
    if with_pdal:
        command = [
            "pdal",
            "translate",
            str(source),
            str(with_heights),
            "smrf",
            "hag_nn",
            "--writers.las.extra_dims=all",
        ]
        subprocess.run([*command, "--writers.las.minor_version=4"], check=True, capture_output=True)
        inputs.append(laspy.read(with_heights)["HeightAboveGround"])
    table = np.column_stack(inputs).astype(np.float32)
    preparing = time.perf_counter() - start

    every = max(1, len(table) // FITTED_POINTS)
    forest = RandomForestClassifier(50, max_depth=12, n_jobs=host.cores(), random_state=0)
    forest.fit(table[::every], labels[::every])

    start = time.perf_counter()
    las.classification = forest.predict(table)
    las.write(target, laz_backend=laspy.LazBackend.LazrsParallel)
    return preparing + time.perf_counter() - start, len(las)
