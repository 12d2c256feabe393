"""The three things done to a tile: locate it, lend its borders, and give it its features."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from . import halo, writing
from .catalog import Footprint, hull
from .engine import Array, Points, Search, Session
from .features import Needs
from .formats import copc
from .formats.crs import read_crs
from .formats.extra_bytes import Schema
from .formats.partial import PartialFile, partial_file
from .formats.provenance import Provenance
from .formats.source import Source, read_source
from .halo import Halo, Place, Strip
from .meter import Meter
from .pipeline import Load, Pipeline
from .recipe import IGNORED, Recipe

MUCH_UNDEFINED = 0.2


@dataclass(frozen=True)
class Order:
    """One output to make."""

    path: str
    name: str
    output: str
    format: str
    settings: dict[str, Any]  # as recorded in the output
    place: Place | None = None
    neighbours: list[list[str]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    fields: list[list[str]] = field(default_factory=list)


def _read(path: str, digest: str | None, meter: Meter) -> Source:
    with meter.stage("read"):
        return read_source(path, digest)


def locate(pipeline: Pipeline, meter: Meter, path: str, known: Place | None) -> Place:
    """Decodes nothing if the file is still the one that was `known`."""
    source = _read(path, None, meter)
    if known is not None and known.digest == source.digest:
        return known
    crs = read_crs(source.header, pipeline.recipe.units)

    def work(session: Session) -> Place:
        return halo.locate(session, source, crs, halo.stream(session, source, pipeline.recipe, flat=True))

    return pipeline.run(work, meter, *halo.streaming_demand(source))


def lend(pipeline: Pipeline, meter: Meter, path: str, place: Place, wants: dict[int, Footprint]) -> dict[int, Strip]:
    source = _read(path, place.digest, meter)
    crs = read_crs(source.header, pipeline.recipe.units)
    work = partial(halo.cut_strips, source=source, place=place, crs=crs, recipe=pipeline.recipe, wants=wants)
    return pipeline.run(work, meter, *halo.streaming_demand(source))


def enrich(pipeline: Pipeline, meter: Meter, order: Order, strips: Sequence[Strip]) -> dict[str, Any]:
    """Writes the output, and returns its part of the report."""
    recipe = pipeline.recipe
    source = _read(order.path, order.place and order.place.digest, meter)
    count, crs = source.header.count, read_crs(source.header, recipe.units)
    schema = Schema.of(source.header, recipe.columns)
    around = Halo(halo.frame_of(source, crs), crs, strips)
    wide = around.wide or pipeline.is_wide(around.metric)
    load = Load(
        count + len(around), 25 if wide else 13, writing.row_bytes(source, order.format, len(recipe.columns)), wide
    )

    def work(file: PartialFile, session: Session) -> tuple[Footprint, list[str]]:
        file.clear()
        search, tags, footprint = _index(pipeline, session, source, order, around, load, str(file.path.parent))
        rows = _Rows(session, recipe, search, tags)
        identity = {"name": order.name, "digest": source.digest}
        made = Provenance(
            order.settings, identity, footprint, order.neighbours, order.missing, pipeline.engine.name, order.fields
        )
        output = writing.Output(source, crs, schema, order.format, made)
        writing.write(session, file, output, rows, tags, pipeline.batch_rows(session, load, search))
        return footprint, rows.notes()

    with partial_file(order.output) as file:
        least, most = pipeline.demand(load)
        decoding = 2 * len(source.data) + halo.POINT_BYTES * count
        footprint, notes = pipeline.run(
            partial(work, file), meter, max(least, decoding), most + halo.streaming_demand(source)[1]
        )
        size, flushing = file.size(), time.time()
    meter.spans.append(("write", flushing, time.time()))
    meter.notes += [
        *source.header.notes,
        *crs.notes,
        *schema.notes,
        *_file_notes(source, crs.unit, footprint, order),
        *notes,
    ]
    spliced = writing.splices(source, order.format)
    return {
        "halo_points": len(around),
        "output_bytes": size,
        "decoder": "gpu" if pipeline.engine.decodes(source) else "host",
        "encoder": f"{pipeline.engine.name} splice" if spliced else "host",
        "footprint": footprint,
    }


def _index(
    pipeline: Pipeline, session: Session, source: Source, order: Order, around: Halo, load: Load, folder: str
) -> tuple[Search | None, Array, Footprint]:
    """Decodes the tile and indexes it with its halo: on the engine if it fits, else piece by piece from the host."""
    recipe, crs, count = pipeline.recipe, read_crs(source.header, pipeline.recipe.units), source.header.count
    if not count:
        return None, np.empty(0, np.uint8), []
    fits = pipeline.fits(session, load) and (
        not session.splits or len(source.data) + halo.POINT_BYTES * count < 0.7 * session.memory
    )
    whole = slice(0, len(source.chunks))
    if fits:
        worker, points = session, session.decode(source, whole, recipe)
    else:
        parts = (
            Points(session.to_host(p.xyz), session.to_host(p.tags)) for _, p in halo.stream(session, source, recipe)
        )
        worker, points = pipeline.on_host(session), halo.joined(np, list(parts))
    footprint = (order.place or halo.locate(worker, source, crs, [(whole, points)])).footprint
    points = around.around(worker, points)
    if fits:
        return pipeline.search(session, points, around.metric), points.tags[:count], footprint
    return pipeline.search_in_pieces(session, points, count, around.metric, folder), points.tags[:count], footprint


class _Rows:
    """A search's rows, with a tally of the NaNs that deserve a warning."""

    def __init__(self, session: Session, recipe: Recipe, search: Search | None, tags: Array) -> None:
        self._session, self._recipe, self._search = session, recipe, search
        self._ignored = int((tags & np.uint8(IGNORED) != 0).sum()) if recipe.ignores_points else 0
        self._counted = len(tags) - self._ignored
        names = [column.feature.name for column in recipe.columns]
        shaped = [
            c
            for c in recipe.columns
            if c.feature.needs == Needs.HOOD
            and c.feature.name not in ("density", "neighbor_count", "neighborhood_extent")
        ]
        self._shape = recipe.columns.index(shaped[0]) if shaped else None
        self._height = next(
            (names.index(name) for name in ("height_above_ground", "roof_score") if name in names), None
        )
        self._undefined: dict[int, Any] = {column: 0 for column in (self._shape, self._height) if column is not None}

    def __call__(self, start: int, stop: int) -> Array:
        assert self._search is not None
        rows, xp = self._search.rows(start, stop), self._session.xp
        self._session.meter.batches += 1
        for column in self._undefined:
            self._undefined[column] += xp.count_nonzero(xp.isnan(rows[:, column]))
        return rows

    def notes(self) -> list[str]:
        share = {
            column: (int(count) - self._ignored) / max(self._counted, 1) for column, count in self._undefined.items()
        }
        notes = []
        if self._shape is not None and share[self._shape] > MUCH_UNDEFINED:
            notes.append(
                f"Many points have NaN features: their neighbours within {self._recipe.scales[0][1]:g} m are fewer than 3, "
                "or lie on one line or spot. Give a larger --radius or --k, and check --units."
            )
        if self._height is not None:
            is_height = self._recipe.columns[self._height].feature.name == "height_above_ground"
            if share[self._height] > (0 if is_height else MUCH_UNDEFINED):
                notes.append(self._recipe.no_ground())
        return notes


def _file_notes(source: Source, unit: Sequence[float], footprint: Footprint, order: Order) -> list[str]:
    notes = []
    if footprint:
        header = source.header
        beyond = (hull(np.array(footprint)) / unit[0] - header.bounds) * [-1, -1, 1, 1]
        if beyond.max() > 2 * max(np.abs(header.scale[:2])):
            notes.append(
                "Points lie outside the header's bounds: the header is wrong, which is harmless, or the file is damaged."
            )
    if copc.has_records(source.header) and source.hierarchy is None:
        notes.append("The input's COPC records are not valid COPC 1.0, so the output is not COPC.")
    return notes
