"""Samples for a network: all the points of some squares of the map, since a network reads a point's surroundings."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ... import text
from ...engines.base import Session
from ...formats.header import Header
from ...formats.provenance import PARQUET_KEY, Provenance
from ...machine.metrics import Meter
from ...models.network_inputs import FIELDS
from ...planning.product import About, Product
from ...planning.tile import PlannedTile
from ...spec.recipe import Recipe
from ...spec.steps import CloudStep
from ...spec.tags import IGNORED
from ...tiles.output import Cloud, CloudOutput, Piece
from ...tiles.reader import InputTile
from .scans import Scan

FORMAT = "squares"
CARRIED = (*FIELDS, "classification")
MOST_POINTS = 20_000_000  # about so many are taken, however many the tiles
ENOUGH_SQUARES = 40  # squares shrink until that many are expected
SMALLEST_SIDE, LARGEST_SIDE = 50, 512  # metres
POINT_BYTES = 35  # in a file, at most


@dataclass(frozen=True)
class Squares(Product):
    """Whether a square is taken follows from the seed and its place, so every tile that it crosses gives its part."""

    seed: int
    share: float = 1.0  # of the squares
    side: int = LARGEST_SIDE
    command = "train"
    suffixes = (f".{FORMAT}",)
    can_resume = False

    @cached_property
    def recipe(self) -> Recipe:
        step = CloudStep(FORMAT, revision=1, reaches=(), fields=CARRIED)
        return replace(self.settings.recipe(), features=(), ignore_withheld=True, product_steps=(step,))

    def summary(self) -> str:
        return (
            "all points" if self.share == 1 else f"about {text.points(MOST_POINTS)} points, in squares of {self.side} m"
        )

    def about(self) -> About:
        return About(activity="sampling", has_temporary_folder=True)

    def reported_settings(self) -> dict[str, Any]:
        return super().reported_settings() | {"purpose": self.deciding_values()}

    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        tile.format = FORMAT
        return f"{tile.name}.{FORMAT}"

    def for_tiles(self, tiles: list[PlannedTile]) -> Self:
        tiles = [tile for tile in tiles if tile.points and not tile.context]
        if (points := sum(tile.points for tile in tiles)) <= MOST_POINTS:
            return self
        boxes = [(tile.claimed_box, tile.points) for tile in tiles if tile.claimed_box]
        areas = [(x1 - x0) * (y1 - y0) / count for (x0, y0, x1, y1), count in boxes] or [0.0]  # for each point
        side = math.sqrt(np.median(areas) * MOST_POINTS / ENOUGH_SQUARES)
        return replace(self, share=MOST_POINTS / points, side=int(np.clip(side, SMALLEST_SIDE, LARGEST_SIDE)))

    def estimate(self, tile: PlannedTile) -> int:
        return int(tile.points * self.share * POINT_BYTES)

    def deciding_values(self) -> dict[str, Any]:
        return {FORMAT: [self.share, self.side, self.seed]}

    def output(self, tile: InputTile, format: str) -> CloudOutput:
        return SquaresFile(tile, self)


class SquaresFile(CloudOutput):
    def __init__(self, tile: InputTile, product: Squares) -> None:
        super().__init__(tile)
        self._product = product

    def compute(self, session: Session, cloud: Cloud) -> list[Piece]:
        points, product = cloud.points.take(slice(0, cloud.own)).each(cloud.holder.to_host), self._product
        x, y, z = (np.round(points.xyz[:, at] * cloud.frame.step[at] + cloud.frame.origin[at], 3) for at in range(3))
        squares = ((x // product.side).astype(np.int64) << 32) + (y // product.side).astype(np.int64)
        lots = pd.util.hash_array(pd.util.hash_array(squares) + np.uint64(product.seed)) / 2**64
        rows = np.flatnonzero((lots <= product.share) & (points.tags & IGNORED == 0))
        columns = {"square": squares, "x": x, "y": y, "z": z, **{name: points.fields[name] for name in CARRIED}}
        return [{name: values[rows] for name, values in columns.items()}]

    def files(
        self, pieces: Iterable[Piece], output: str, provenance: Provenance, meter: Meter
    ) -> Iterator[tuple[str, bytes]]:
        table, stream = pa.concat_tables(list(map(pa.table, pieces)) or [pa.table({})]), pa.BufferOutputStream()
        pq.write_table(table.replace_schema_metadata({PARQUET_KEY: provenance.text()}), stream)
        yield output, stream.getvalue().to_pybytes()


def read_squares(paths: list[str]) -> list[Scan]:
    """A scan for each square. Its points are sorted, so that the tiling changes no model."""
    tables = [table for path in paths if len(table := pq.read_table(path))]
    if not tables:
        return []
    table = pa.concat_tables(tables)
    table = table.sort_by([(name, "ascending") for name in table.column_names])
    xyz = np.column_stack([table[axis] for axis in "xyz"])
    whole = Scan(xyz, *(table[name].to_numpy() for name in CARRIED))
    starts = np.unique(table["square"], return_index=True)[1]
    return [whole.take(rows) for rows in np.split(np.arange(len(whole)), starts[1:])]
