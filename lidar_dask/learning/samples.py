"""The labelled points that a model is fitted to, as a table."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from .. import text
from ..errors import RequestError
from ..formats.provenance import read_existing
from ..models.forest import Forest
from ..models.from_treelite import forest_of
from ..products.samples import Sampling
from ..spec.classes import CLASS_CODES, Class
from ..spec.url import local_file
from ..tiles.footprints import area
from . import assess
from .classes import check_present, common_classes
from .description import Description
from .holdout import hold_out
from .model import Model, check_writable, save_model

MADE_UP_NAME = re.compile(r"(Column_|f)?[0-9]+")  # as LightGBM and XGBoost call the columns of an array


class Samples:
    """What `sample` returns: a table to fit a classifier to, and a way to make a model of the result."""

    def __init__(self, table: pd.DataFrame, description: Description, left_out: dict[int, float]) -> None:
        self._table, self._description, self._left_out = table, description, left_out

    @property
    def table(self) -> pd.DataFrame:
        """A row for each sample.

        Beside the inputs it has `tile`, `x`, `y`, `z`, `classification` (after merging), `label` (the same, numbered
        from 0), `weight` (how many points it stands for) and `held_out` (whole tiles or squares, to score on).
        """
        return self._table

    @property
    def inputs(self) -> list[str]:
        """The table's columns that a classifier may read."""
        return list(self._description.inputs)

    @property
    def classes(self) -> dict[int, list[int]]:
        """Each class, with the labels that were merged into it."""
        return {own.code: list(own.members) for own in self._description.classes}

    def wrap(
        self,
        estimator: Any,
        path: str | os.PathLike[str],
        *,
        inputs: Sequence[str] | None = None,
        score_on: pd.DataFrame | None = None,
        overwrite: bool = False,
    ) -> Model:
        """Saves a fitted tree classifier of scikit-learn, cuML, XGBoost or LightGBM as a model.

        It was fitted to `classification` or `label`. `inputs` names its columns in order, if it does not know them and
        they are not all of `Samples.inputs`. `score_on` has rows of the table that it did not learn from.
        """
        check_writable(path := local_file(path, "A model"), overwrite)
        forest, names = forest_of(estimator), self._names_read_by(estimator, inputs)
        if unknown := [name for name in names if name not in self.inputs]:
            raise RequestError(f"A model cannot read {text.some(unknown)}. Fit it to columns of `Samples.inputs` only.")
        if len(names) != forest.inputs:
            raise RequestError(f"The estimator reads {forest.inputs} columns, not {len(names)}. Name them in `inputs`.")
        codes = list(self.classes)
        learnt = np.asarray(getattr(estimator, "classes_", range(forest.classes))).tolist()
        if learnt not in (codes, list(range(len(codes)))):
            raise RequestError(
                f"The estimator has the classes {learnt}, and the samples have {codes}. Fit it to the column `label`, "
                "with rows of every class."
            )
        description = _reading_only(self._description, names)
        if score_on is not None:
            _check_rows(score_on, names, len(codes))
            description = replace(scored(description, forest, score_on), scored_on="samples that its maker chose")
        return save_model(path, description, forest)

    def _names_read_by(self, estimator: Any, inputs: Sequence[str] | None) -> tuple[str, ...]:
        own = _own_names(estimator)
        if inputs is None:
            return own or tuple(self.inputs)
        names = (inputs,) if isinstance(inputs, str) else tuple(map(str, inputs))
        if names != own and set(own) & set(self._table.columns):
            raise RequestError(
                f"The estimator was fitted to {', '.join(own)}, and `inputs` has {', '.join(names)}. "
                "Leave `inputs` out."
            )
        return names

    def __str__(self) -> str:
        counts = self._table.groupby("label")["weight"].agg(["size", "sum"])
        lines = [
            f"  {own}: {text.counted(size, 'sample')} of {text.points(points)} points"
            for own, (size, points) in zip(self._description.classes, counts.itertuples(index=False), strict=True)
        ]
        others = ", ".join(f"{code} ({share:.1%})" for code, share in self._left_out.items())
        return "\n".join(["Classes to learn:", *lines, *([f"  Left out: {others}"] if others else [])])

    def __repr__(self) -> str:
        return f"<Samples: {len(self._table):,} rows, {len(self.inputs)} inputs, classes {list(self.classes)}>"


def _own_names(estimator: Any) -> tuple[str, ...]:
    """Of the columns that the estimator was fitted to. There are none if it was fitted to an array."""
    kept = (getattr(estimator, name, None) for name in ("feature_names_in_", "feature_names", "feature_name"))
    names = next((tuple(map(str, own() if callable(own) else own)) for own in kept if own is not None), ())
    return () if all(map(MADE_UP_NAME.fullmatch, names)) else names


def _check_rows(rows: Any, inputs: tuple[str, ...], classes: int) -> None:
    cure = 'Give rows of `Samples.table` with all their columns, such as table[table["held_out"]].'
    if not isinstance(rows, pd.DataFrame) or not len(rows):
        raise RequestError(f"score_on is not a table with rows. {cure}")
    if lacking := [name for name in ("label", "weight", *inputs) if name not in rows]:
        raise RequestError(f"score_on lacks {text.some(lacking)}. {cure}")
    if rows["label"].dtype.kind not in "iu" or not rows["label"].between(0, classes - 1).all():
        raise RequestError(f"The labels of score_on do not go from 0 to {classes - 1}. {cure}")


def _reading_only(description: Description, names: tuple[str, ...]) -> Description:
    """So that a job computes no feature, and needs no field, which the model does not read."""
    columns = description.computing().columns
    features = list(dict.fromkeys(column.feature.name for column in columns if column.name in names))
    recipe = description.recipe | {"features": features or [columns[0].feature.name]}
    return replace(description, recipe=recipe, inputs=names, fields=tuple(f for f in description.fields if f in names))


def scored(description: Description, forest: Forest, rows: pd.DataFrame) -> Description:
    inputs, labels = rows[list(description.inputs)].to_numpy(np.float32), rows["label"].to_numpy()
    return replace(
        description,
        confusion=assess.confusion(forest, inputs, labels, rows["weight"].to_numpy()),
        importance=assess.importance(forest, inputs, labels, description.inputs),
    )


def description_of(samples: Samples) -> Description:
    """Of a model that reads all their inputs."""
    return samples._description


def gather(paths: list[str], sampling: Sampling, classes: tuple[Class, ...] | None) -> Samples:
    """Reads a sampling job's files, sorted by footprint so that the order of the inputs does not change a model."""
    provenances = {path: read_existing(path).provenance for path in paths}
    tiles = sorted((made.footprint, made.input["name"], path) for path, made in provenances.items() if made)
    parts = [pq.read_table(path) for *_, path in tiles]
    if not any(map(len, parts)):
        raise RequestError("No tile gave any points to learn from. Give labelled tiles that can be read.")
    table = pa.concat_tables(filter(len, parts), promote_options="permissive").to_pandas()
    numbers = np.repeat(np.arange(len(tiles)), list(map(len, parts)))
    points = np.bincount(table["classification"], table["weight"], CLASS_CODES).round()
    classes = classes or common_classes(points)
    check_present(classes, points)

    label_of = np.full(CLASS_CODES, -1)
    for label, own in enumerate(classes):
        label_of[list(own.members)] = label
    labels = label_of[table["classification"]]
    table, numbers, labels = table[labels >= 0].reset_index(drop=True), numbers[labels >= 0], labels[labels >= 0]
    held_out, scored_on = hold_out(numbers, table[["x", "y"]].to_numpy(), labels, sampling.seed)
    table["classification"] = np.array([own.code for own in classes], np.uint8)[labels]
    names = pd.Categorical([name for _, name, *_ in tiles])[numbers]
    table = table.assign(label=labels, held_out=held_out, tile=names)

    recipe, fields = sampling.recipe, sampling.fields
    description = Description(
        recipe={"features": list(recipe.features), "k": recipe.k, "radius": recipe.radius},
        inputs=(*(column.name for column in recipe.columns), *fields),
        fields=fields,
        classes=classes,
        density=float(f"{points.sum() / sum(area(footprint) for footprint, *_ in tiles):.4g}"),
        scored_on=scored_on,
    )
    left_out = {int(code): points[code] / points.sum() for code in np.flatnonzero((points > 0) & (label_of < 0))}
    return Samples(table, description, left_out)
