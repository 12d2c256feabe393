"""Classifying points in memory."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..compute.array_classes import classify_array
from ..compute.executor import Executor
from ..compute.inputs import Input, has_mask, module_of, per_point
from ..compute.interchange import Delivery, adopted, gpu_of, on_device_of
from ..errors import RequestError
from ..spec.classes import CLASS_CODES
from .request import classifying_request

ARRAY_OPTIONS = (
    *("features", "k", "radius", "ignore_classes", "ignore_withheld", "units", "precision", "keep_classes"),
    *("confidence", "noise", "keep_ground", "vegetation_heights"),
    *("device", "vram_limit", "chunk_size", "batch_size", "streams"),
)


def classify_points(
    xyz: Any,
    model: str | os.PathLike[str] | None = None,
    fields: Any = None,
    *,
    same_kind: bool = False,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Returns each point's class under "classification", beside any `features` and `confidence` that are asked for.

    `fields` gives columns by their LAS names, as laspy's data, a data frame or a dict does. It must have those that
    the model reads, except that a network takes every point for an only return if return numbers are missing.
    Its `classification` and `withheld`, if it has them, say which points keep their class.
    The kind of the results, and `same_kind`, are as for `compute_features`.
    """
    if unknown := [name for name in options if name not in ARRAY_OPTIONS]:
        raise RequestError(f"There is no option {unknown[0]!r} for arrays. Choose from {', '.join(ARRAY_OPTIONS)}.")
    settings, classifying = classifying_request({**options, "model": model}, config)
    settings = replace(settings, into=None, tiles_in_flight=None)
    _check_named(fields)
    labels, withheld = _field(fields, "classification"), _field(fields, "withheld")
    if settings.keep_ground and labels is None:
        raise RequestError("keep_ground needs each point's classification. Pass laspy's data as `fields`.")
    recipe = classifying.recipe(settings)
    recipe = replace(recipe, ignore_classes=settings.ignore_classes) if labels is None else recipe
    recipe = replace(recipe, ignore_withheld=settings.ignore_withheld) if withheld is None else recipe
    ignoring = recipe.ignore_withheld or has_mask(xyz, labels)
    executor = Executor(settings, gpu_of(xyz), replace(recipe, ignore_withheld=ignoring))
    delivery, adopt = Delivery.of(xyz, same_kind), partial(adopted, engine=executor.engine.name)
    xyz, labels, withheld = map(adopt, (xyz, labels, withheld))
    returns = adopt(_needed(fields, "number_of_returns")) if recipe.tags_returns else None
    doubts = list[str]()
    with on_device_of(xyz):
        given = Input.checked(recipe, xyz, labels, withheld, None, returns)
        checked = {name: per_point(given.xyz, adopt(_needed(fields, name)), name, "") for name in classifying.fields}
        if wrong := [name for name, values in checked.items() if values.dtype.kind not in "biuf"]:
            raise RequestError(f"{wrong[0]} must hold numbers, not {checked[wrong[0]].dtype}.")
        optional = {name: adopt(_field(fields, name)) for name in recipe.network.fields} if recipe.network else {}
        for name, values in {"classification": labels, "withheld": withheld, **optional}.items():
            zeros = module_of(given.xyz).zeros(len(given.xyz), np.uint8)
            values = zeros if values is None else per_point(given.xyz, values, name, "")
            if len(values) and (values.dtype.kind not in "biu" or values.min() < 0 or values.max() >= CLASS_CODES):
                raise RequestError(f"{name} must hold whole numbers from 0 to {CLASS_CODES - 1}.")
            checked[name] = values.astype(np.uint8)
        columns = classify_array(
            executor, classifying, given, checked, module_of(xyz) if delivery.on_gpu else np, doubts.append
        )
        delivered = {name: delivery.convert(values) for name, values in columns.items()}
    for doubt in dict.fromkeys(doubts):
        warnings.warn(doubt, stacklevel=2)
    return delivered


def _check_named(fields: Any) -> None:
    """One bare column would pass for fields that lack a classification, and no point would keep its class."""
    is_bare_array = hasattr(fields, "dtype") and not getattr(fields.dtype, "names", None)
    if is_bare_array or isinstance(fields, Sequence) or not (fields is None or hasattr(fields, "__getitem__")):
        raise RequestError(
            f"fields must give columns by name, which this {type(fields).__name__} does not. "
            "Pass laspy's data, a data frame, or a dict such as {'classification': classes}."
        )


def _field(fields: Any, name: str) -> Any:
    try:
        return None if fields is None else fields[name]
    except (KeyError, ValueError):  # laspy and NumPy raise the second
        return None


def _needed(fields: Any, name: str) -> Any:
    if (values := _field(fields, name)) is None:
        raise RequestError(f"This needs each point's {name}. Pass laspy's data, or a dict that has it, as `fields`.")
    return values
