"""Divides the map into boxes that hold about equally many of a file's points, if that gains anything."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..compute.executor import Executor
from ..compute.memory import Workload, streaming_demand
from ..engines.base import Demand, Points, Session
from ..machine import host
from ..machine.metrics import Meter
from ..tiles.footprints import hull
from ..tiles.location import Location, find_location
from ..tiles.reader import InputTile
from ..tiles.task import TileTask
from .gather import Region, halo_box

SAMPLES_PER_PART = 2000
SAMPLING_MARGIN = 1.1  # times the points that a region's samples stand for
WITH_HALO = 1.1  # times a huge file's own points
ON_THE_CPU = 4 / 3  # times a GPU's memory. Ten million points took 1.29 times as much for features, 1.12 for classes
GPUS_THAT_GAIN = 4  # parts take about twice the work of a whole file
HOST_SHARE = 8  # a file that stays whole takes at most one part in this many of the host's memory; a few run at once


class Division(NamedTuple):
    regions: list[Region]  # each point lies in exactly one
    location: Location


def divide(executor: Executor, meter: Meter, task: TileTask, workers_a_tile: float) -> Division | None:
    """None if the file is better left whole. The same pass locates it, which nothing has done if it lies alone."""
    digest, stamp = (task.location.digest, task.location.stamp) if task.location else (None, "")
    part_points = executor.settings.part_points
    stride = max(1, part_points // SAMPLES_PER_PART)
    with InputTile.opened(executor, meter, task.path, digest, stamp) as tile:
        if not _gains_from_parts(executor, meter, task, tile, workers_a_tile):
            return None
        demand = streaming_demand(tile.source, tile.most_rows)
        location, chunks, samples = executor.run(lambda session: _survey(session, tile, stride), meter, demand)
    boxes = _split(hull(chunks), samples, -(-len(tile) // part_points), np.abs(tile.frame.step[:2]))
    placement, regions = tile.placement(location.footprint), []
    for box in boxes:
        around = halo_box(tile, box, placement)
        near = np.count_nonzero(((samples >= around[:2]) & (samples <= around[2:])).all(axis=1))
        numbers = np.flatnonzero(((chunks[:, :2] <= around[2:]) & (chunks[:, 2:] >= around[:2])).all(axis=1))
        regions.append(Region(box, numbers, min(len(tile), int(near * stride * SAMPLING_MARGIN))))
    return Division(regions, location)


def _survey(session: Session, tile: InputTile, stride: int) -> tuple[Location, np.ndarray, np.ndarray]:
    """Also gives the box of each chunk's points, and the x and y of one point in every `stride`."""
    boxes, samples = {}, {}  # by the first chunk of each run, since locating may take the file more than once

    def decode() -> Iterator[tuple[slice, Points]]:
        for run, points in tile.decode_in_parts(session, xy_only=True):
            starts = tile.source.chunks.starts[run.start : run.stop + 1]
            boxes[run.start] = session.chunk_boxes(points.xyz, starts - starts[0])
            samples[run.start] = session.to_host(points.xyz[::stride, :2].copy())
            yield run, points

    location = find_location(session, tile, decode)
    return location, np.vstack([*boxes.values()]).astype(np.int64), np.vstack([*samples.values()]).astype(np.int64)


def _gains_from_parts(executor: Executor, meter: Meter, task: TileTask, tile: InputTile, workers_a_tile: float) -> bool:
    """Parts cost another pass through the file, and their results pass through the disk."""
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
