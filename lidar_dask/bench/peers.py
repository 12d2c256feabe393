"""Other tools on the same points, each used as well as we know how. Every function runs in a process of its own."""

import importlib.util
import resource
import sys
import time
from pathlib import Path

import laspy
import numpy as np

from ..compute.computer import compute_features
from ..machine import host

K = 20


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _peak_memory() -> int:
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
    return time.perf_counter() - start, _peak_memory()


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
