"""The three things done to a tile: locate it, lend its borders, and give it its features."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..compute.executor import Executor, Workload
from ..engines.base import POINT_BYTES, Array, Points, Search, Session
from ..formats import copc
from ..formats.crs import read_crs
from ..formats.extra_bytes import Schema
from ..formats.provenance import Neighbour, Provenance
from ..formats.records import check_count, with_records
from ..formats.source import Source, read_source, stamp_of
from ..machine.metrics import Meter
from ..storage.atomic import PartialFile, partial_file
from . import halo, sinks
from .footprints import Footprint
from .halo import Halo, Location, Strip
from .undefined import UndefinedCounter

OUTSIDE = "Points lie outside the header's bounds: the header is wrong, which is harmless, or the file is damaged."


@dataclass(frozen=True)
class TileTask:
    """One output to make."""

    path: str
    name: str
    output: str
    format: str
    settings: dict[str, Any]  # as recorded in the output
    place: Location | None = None
    neighbours: list[Neighbour] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    fields: list[list[str]] = field(default_factory=list)
    relies_on: list[str] = field(default_factory=list)  # neighbours without which the present output is better
    job: str | None = None


def _read(path: str, digest: str | None, meter: Meter) -> Source:
    with meter.stage("read"):
        return read_source(path, digest)


def locate(executor: Executor, meter: Meter, path: str, known: Location | None) -> Location:
    """Decodes nothing if the file is still the one that was `known`."""
    stamp = stamp_of(path)
    if known is not None and stamp and stamp == known.stamp:
        return known
    source = _read(path, None, meter)
    if known is not None and known.digest == source.digest:
        return replace(known, stamp=stamp)
    crs = read_crs(source.header, executor.recipe.units)

    def work(session: Session) -> Location:
        return halo.locate(session, source, crs, halo.stream(session, source, executor.recipe, flat=True))

    return replace(executor.run(work, meter, *halo.streaming_demand(source)), stamp=stamp)


def lend(executor: Executor, meter: Meter, path: str, place: Location, wants: dict[int, Footprint]) -> dict[int, Strip]:
    source = _read(path, place.digest, meter)
    crs = read_crs(source.header, executor.recipe.units)
    work = partial(halo.cut_strips, source=source, place=place, crs=crs, recipe=executor.recipe, wants=wants)
    return executor.run(work, meter, *halo.streaming_demand(source))


def enrich(executor: Executor, meter: Meter, order: TileTask, strips: Sequence[Strip]) -> dict[str, Any]:
    """Writes the output, and returns its part of the report."""
    recipe = executor.recipe
    source = _read(order.path, order.place.digest if order.place else None, meter)
    check_count(source)
    count, crs = source.header.count, read_crs(source.header, recipe.units)
    schema = Schema.of(source.header, recipe.columns)
    with meter.stage("decode"):
        source = with_records(source, executor.host_share)
    around = Halo(halo.frame_of(source, crs), crs, strips)
    wide = around.wide or executor.is_wide(around.metric)
    load = Workload(count + len(around), sinks.row_bytes(source, order.format, len(recipe.columns)), wide)

    def work(file: PartialFile, session: Session) -> tuple[Footprint, list[str]]:
        file.clear()
        search, tags, footprint = _index(executor, session, source, order, around, load, str(file.path.parent))
        rows = UndefinedCounter(session, recipe, search, tags)
        identity = {"name": order.name, "digest": source.digest}
        made = Provenance(
            order.settings, identity, footprint, order.neighbours, order.missing, executor.engine.name, order.fields
        )
        output = sinks.Output(source, crs, schema, order.format, made)
        sinks.write(session, file, output, rows, tags, executor.batch_rows(session, load, search))
        return footprint, rows.notes()

    with partial_file(order.output, order.job) as file:
        least, most = executor.demand(load)
        decoding = 2 * len(source.data) + POINT_BYTES * count
        footprint, notes = executor.run(
            partial(work, file), meter, max(least, decoding), most + halo.streaming_demand(source)[1]
        )
        size, flushing = file.size(), time.time()
    meter.spans.append(("write", flushing, time.time()))
    meter.notes += [
        *source.header.notes,
        *crs.notes,
        *schema.notes,
        *copc.notes(source.header, source.hierarchy),
        *notes,
    ]
    spliced = sinks.splices(source, order.format)
    return {
        "halo_points": len(around),
        "output_bytes": size,
        "decoder": "gpu" if executor.engine.decodes(source) else "host",
        "encoder": f"{executor.engine.name} splice" if spliced else "host",
        "footprint": footprint,
    }


def _index(
    executor: Executor, session: Session, source: Source, order: TileTask, around: Halo, load: Workload, folder: str
) -> tuple[Search | None, Array, Footprint]:
    """Decodes the tile and indexes it with its halo: on the engine if it fits, else piece by piece from the host."""
    recipe, crs, count = executor.recipe, read_crs(source.header, executor.recipe.units), source.header.count
    if not count:
        return None, np.empty(0, np.uint8), []
    fits = executor.fits(session, load) and (
        not session.splits or len(source.data) + POINT_BYTES * count < 0.7 * session.memory
    )
    whole = slice(0, len(source.chunks))
    if fits:
        worker, points = session, session.decode(source, whole, recipe)
    else:
        parts = (
            Points(session.to_host(p.xyz), session.to_host(p.tags)) for _, p in halo.stream(session, source, recipe)
        )
        worker, points = executor.on_host(session), halo.joined(np, list(parts))
    footprint = (order.place or halo.locate(worker, source, crs, [(whole, points)])).footprint
    extent = worker.inspect(points.xyz)
    if not source.header.holds(extent.low, extent.high):
        session.meter.notes.append(OUTSIDE)
    points = around.around(worker, points)
    if fits:
        return executor.search(session, points, around.metric), points.tags[:count], footprint
    return executor.search_in_pieces(session, points, count, around.metric, folder), points.tags[:count], footprint
