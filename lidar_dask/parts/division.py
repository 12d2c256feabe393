"""Divides the map into boxes that hold about equally many of a file's points, if that gains anything."""

from typing import NamedTuple

import numpy as np

from ..compute.executor import Executor
from ..compute.memory import Workload, decoding_demand
from ..engines.base import Demand, Session
from ..machine import host
from ..machine.metrics import Meter
from ..tiles.footprints import hull
from ..tiles.reader import InputTile
from ..tiles.task import TileTask

SAMPLES_PER_PART = 2000
WITH_HALO = 1.1  # times a huge file's own points
ON_THE_CPU = 4 / 3  # times a GPU's memory. Ten million points took 1.29 times as much for features, 1.12 for classes
GPUS_THAT_GAIN = 4  # parts take about twice the work of a whole file
HOST_SHARE = 8  # a file that stays whole takes at most one part in this many of the host's memory; a few run at once


class Division(NamedTuple):
    """Boxes are x0, y0, x1, y1 in the file's integers, and include their edges."""

    parts: list[np.ndarray]  # each point lies in exactly one
    chunks: np.ndarray  # the box of each chunk's points


def divide(executor: Executor, meter: Meter, task: TileTask, workers_a_tile: float) -> Division | None:
    """None if the file is better left whole."""
    assert task.location is not None
    path, location, part_points = task.path, task.location, executor.settings.part_points
    with InputTile.opened(executor, meter, path, location.digest, location.stamp) as tile:
        if not _gains_from_parts(executor, meter, task, tile, workers_a_tile):
            return None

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


def _gains_from_parts(executor: Executor, meter: Meter, task: TileTask, tile: InputTile, workers_a_tile: float) -> bool:
    """Parts cost two more passes through the file, and their results pass through the disk."""
    output, on_gpu = task.output_of(tile, task.format), executor.engine.name == "gpu"
    is_faster = (workers_a_tile >= GPUS_THAT_GAIN and not output.is_bound_by_writing) if on_gpu else workers_a_tile > 1
    if executor.settings.part_size or is_faster:
        return True
    workload = Workload(tile.recipe, int(len(tile) * WITH_HALO), False, source=tile.source)
    needed = workload.demand().least
    if (len(tile.source.data) if on_gpu else ON_THE_CPU * needed) > host.memory() // HOST_SHARE:
        return True
    return not executor.run(workload.fits, meter, Demand(needed, 2 * needed))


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
