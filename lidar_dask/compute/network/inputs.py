"""From an indexed cloud's features to the bytes that a network reads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...engines.base import Array, Points, Search, Session
from ...engines.network import OnMap, coding_table
from ...machine import host
from ...models.network_inputs import FIELDS
from ...rasters.cells import MILLIMETRES
from ...spec.grid import Frame
from ...spec.recipe import Recipe
from ..rasterize import TIE_BREAKER


class InputBatch(NamedTuple):
    rows: slice
    features: Array  # float32, with the recipe's columns
    inputs: Array  # uint8 of shape (rows, WIDTH)


def on_map(xyz: Array, frame: Frame) -> OnMap:
    """The millimetres are those of the rasters, so a point is in the same cell for both."""
    factors, shifts = np.array([frame.step, frame.origin])[:, :2] * MILLIMETRES
    (factor_x, factor_y), (shift_x, shift_y) = factors.tolist(), (shifts + TIE_BREAKER).tolist()
    return OnMap(xyz, (factor_x, factor_y), (shift_x, shift_y))


def input_batches(
    session: Session, recipe: Recipe, search: Search, points: Points, frame: Frame, count: int, most_rows: int
) -> Iterator[InputBatch]:
    """Of the first `count` points, which carry the FIELDS as uint8. They may be on the host."""
    table = session.upload(coding_table([column.name for column in recipe.columns]))
    for rows in host.slices(count, most_rows):
        with session.turn():
            features = search.rows(rows.start, rows.stop)
            places = on_map(session.upload(points.xyz[rows]), frame)
            returns = [session.upload(points.fields[name][rows]) for name in FIELDS]
            inputs = session.network_inputs(features, table, places, *returns)
        yield InputBatch(rows, features, inputs)
        del features, inputs
