"""Divides the map into boxes that hold about equally many of a file's points."""

from typing import NamedTuple

import numpy as np

from ..compute.executor import Executor
from ..compute.memory import decoding_demand
from ..engines.base import Session
from ..machine.metrics import Meter
from ..tiles.footprints import hull
from ..tiles.location import Location
from ..tiles.reader import InputTile

SAMPLES_PER_PART = 2000


class Division(NamedTuple):
    """Boxes are x0, y0, x1, y1 in the file's integers, and include their edges."""

    parts: list[np.ndarray]  # each point lies in exactly one
    chunks: np.ndarray  # the box of each chunk's points


def divide(executor: Executor, meter: Meter, path: str, location: Location) -> Division:
    part_points = executor.settings.part_points
    with InputTile.opened(executor, meter, path, location.digest, location.stamp) as tile:

        def survey(session: Session) -> tuple[np.ndarray, np.ndarray]:
            boxes, samples, stride = [], [], max(1, part_points // SAMPLES_PER_PART)
            for run, points in tile.decode_in_parts(session, xy_only=True):
                starts = tile.source.chunks.starts[run.start : run.stop + 1]
                boxes.append(session.chunk_boxes(points.xyz, starts - starts[0]))
                samples.append(session.to_host(points.xyz[::stride, :2].copy()))
            return np.vstack(boxes).astype(np.int64), np.vstack(samples).astype(np.int64)

        chunks, samples = executor.run(survey, meter, decoding_demand(tile.source))
        count = -(-len(tile) // part_points)
        return Division(_split(hull(chunks), samples, count, np.abs(tile.frame.step[:2])), chunks)


def _split(box: np.ndarray, samples: np.ndarray, count: int, step: np.ndarray) -> list[np.ndarray]:
    """Across the direction in which most samples spread furthest, so that halos are small and strays do not count."""
    if count == 1 or not len(samples):
        return [box]
    axis = int(np.argmax(np.ptp(np.percentile(samples, [10, 90], axis=0), axis=0) * step))
    first_count = count // 2
    edge = np.sort(samples[:, axis])[len(samples) * first_count // count]
    if edge == box[2 + axis]:  # they are piled on one spot
        return [box]
    low, high, is_low = box.copy(), box.copy(), samples[:, axis] <= edge
    low[2 + axis], high[axis] = edge, edge + 1
    return _split(low, samples[is_low], first_count, step) + _split(high, samples[~is_low], count - first_count, step)
