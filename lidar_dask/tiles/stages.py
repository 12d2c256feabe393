"""A batch of a tile passes through stages, in order, and then goes to a sink. Here are those that every job has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..engines.base import Array, Points, Search, Session
from ..spec.features import GROUND_REACH, Needs
from ..spec.recipe import Recipe
from ..spec.tags import ANY_POINT, GROUND, IGNORED, NOISE, WATER, WITHHELD

MANY_UNDEFINED = 0.2  # the share of NaN above which a tile gets a note
ALWAYS_DEFINED = ("density", "neighbor_count", "neighborhood_extent")  # even with too few neighbours for a shape
HEIGHTS = ("height_above_ground", "height_above_terrain")
NO_OWN_GROUND = (
    f"The tile has no ground of its own, so its heights are from its neighbours' ground, up to {GROUND_REACH:g} m "
    "away. Give --ground auto, or name its ground classes with --ground-classes."
)


@dataclass
class Batch:
    """A run of a tile's rows."""

    rows: slice
    tags: Array = None  # these three come from the first stage
    fields: dict[str, Array] = field(default_factory=dict)  # those that the recipe carries
    values: Array = None  # float32 of shape (rows, columns); what the last stage leaves here is written
    classes: Array = None  # uint8, if a stage has given any
    withhold: Array = None  # a mask of the points that get the withheld flag, if a stage has set one


class Stage(ABC):
    """Its notes and figures follow from its `counts` alone, so those of a huge file's parts can be added up."""

    def __init__(self) -> None:
        self.counts: dict[
            Any, Any
        ] = {}  # numbers or arrays. They may be on the engine, so that no batch waits for them

    @abstractmethod
    def apply(self, batch: Batch) -> None: ...

    def notes(self) -> list[str]:
        """What the user should know, once every batch has passed."""
        return []

    def figures(self) -> dict[str, Any]:
        """What it adds to the tile's result."""
        return {}


class Sink(ABC):
    """Takes every one of its `batches`, in order."""

    @abstractmethod
    def batches(self, most_rows: int) -> list[slice]:
        """The runs of rows in which it wants the tile."""

    @abstractmethod
    def encode(self, batch: Batch) -> Callable[[], None]:
        """Does the work on a batch that fills the engine, and returns the rest, which writes it."""


class CountTags(Stage):
    """Counts ignored points and, in a job that reads its ground from the classes, ground, withheld, noise and water."""

    def __init__(self, session: Session, recipe: Recipe) -> None:
        self._session, self._recipe = session, recipe
        counted = [IGNORED] * recipe.ignores_points + [GROUND, WITHHELD, NOISE, WATER] * recipe.reads_ground
        self.counts = dict.fromkeys([ANY_POINT, *counted], 0)

    def apply(self, batch: Batch) -> None:
        self.counts[ANY_POINT] += len(batch.tags)
        for tag in self.counts.keys() - {ANY_POINT}:
            bits = WATER if tag & WATER else tag  # withheld points, noise and water share two bits
            self.counts[tag] += self._session.count_tags(batch.tags, bits, tag)

    def count(self, tag: int) -> int:
        return int(self.counts.get(tag, 0))

    def figures(self) -> dict[str, Any]:
        suspects = {"withheld_points": self.count(WITHHELD), "noise_points": self.count(NOISE)}
        return suspects | {"water_points": self.count(WATER)} if self._recipe.reads_ground else {}


class ComputeFeatures(Stage):
    def __init__(self, session: Session, search: Search, points: Points) -> None:
        """The points are on the host if the cloud was cut into pieces. Their coordinates are let go."""
        super().__init__()
        self._session, self._search, self._tags, self._fields = session, search, points.tags, points.fields

    def apply(self, batch: Batch) -> None:
        batch.values = self._search.rows(batch.rows.start, batch.rows.stop)
        batch.tags = self._session.upload(self._tags[batch.rows])
        batch.fields = {name: self._session.upload(values[batch.rows]) for name, values in self._fields.items()}


class TakeRows(Stage):
    """Takes the place of all the other stages, if the whole tile is one batch already."""

    def __init__(self, whole: Batch) -> None:
        super().__init__()
        self._whole = whole

    def apply(self, batch: Batch) -> None:
        whole, rows = self._whole, batch.rows
        batch.tags, batch.values = whole.tags[rows], whole.values[rows]
        batch.fields = {name: values[rows] for name, values in whole.fields.items()}
        batch.classes = None if whole.classes is None else whole.classes[rows]


class CountUndefined(Stage):
    """Counts NaN in one column that needs a shape and one that needs the ground, to warn when they are many."""

    def __init__(self, session: Session, recipe: Recipe, tags: CountTags) -> None:
        self._session, self._recipe, self._tags = session, recipe, tags
        features = [column.feature for column in recipe.passed_on.columns]
        names = [feature.name for feature in features]
        shapes = (f for f in features if f.needs == Needs.NEIGHBOURHOOD and f.name not in ALWAYS_DEFINED)
        self._shape = next(map(features.index, shapes), None)
        self._height = next(
            (names.index(name) for name in (*HEIGHTS, "roof_score", "height_above_tin") if name in names), None
        )
        columns = (column for column in (self._shape, self._height) if column is not None)
        self.counts = {column: session.xp.zeros(1, np.uint64) for column in columns}

    def apply(self, batch: Batch) -> None:
        for column, total in self.counts.items():
            self._session.count_nan(batch.values[:, column], total)

    def notes(self) -> list[str]:
        notes = []
        if self._shape is not None and self._share(self._shape) > MANY_UNDEFINED:
            notes.append(
                f"Many points have NaN features: their neighbours within {self._recipe.scales[0][1]:g} m are fewer "
                "than 3, or lie on one line or spot. Give a larger --radius or --k, and check --units."
            )
        if self._height is not None:
            is_height = self._recipe.passed_on.columns[self._height].feature.name in HEIGHTS
            if self._share(self._height) > (0 if is_height else MANY_UNDEFINED):
                notes.append(self._recipe.no_ground())
            is_near = Needs.HEIGHT in self._recipe.needs
            lacks_ground = is_near and self._recipe.reads_ground and not self._tags.count(GROUND)
            if (
                lacks_ground
                and self._share(self._height) < 1
                and self._tags.count(ANY_POINT) > self._tags.count(IGNORED)
            ):
                notes.append(NO_OWN_GROUND)
        return notes

    def figures(self) -> dict[str, Any]:
        return {} if self._height is None else {"has_heights": self._share(self._height) < 1}

    def _share(self, column: int) -> float:
        undefined, ignored = int(self._session.to_host(self.counts[column])[0]), self._tags.count(IGNORED)
        return (undefined - ignored) / max(self._tags.count(ANY_POINT) - ignored, 1)
