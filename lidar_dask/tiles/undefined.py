"""Counts the undefined features of a tile as its rows pass, to warn when they are many."""

from typing import Any

import numpy as np

from ..engines.base import Array, Search, Session
from ..spec.features import Needs
from ..spec.recipe import IGNORED, Recipe

MUCH_UNDEFINED = 0.2


class UndefinedCounter:
    def __init__(self, session: Session, recipe: Recipe, search: Search | None, tags: Array) -> None:
        self._session, self._recipe, self._search = session, recipe, search
        self._ignored = int((tags & np.uint8(IGNORED) != 0).sum()) if recipe.ignores_points else 0
        self._counted = len(tags) - self._ignored
        names = [column.feature.name for column in recipe.columns]
        shaped = [
            c
            for c in recipe.columns
            if c.feature.needs == Needs.NEIGHBOURHOOD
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
                f"Many points have NaN features: their neighbours within {self._recipe.scales[0][1]:g} m are fewer "
                "than 3, or lie on one line or spot. Give a larger --radius or --k, and check --units."
            )
        if self._height is not None:
            is_height = self._recipe.columns[self._height].feature.name == "height_above_ground"
            if share[self._height] > (0 if is_height else MUCH_UNDEFINED):
                notes.append(self._recipe.no_ground())
        return notes
