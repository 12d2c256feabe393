"""From a request to classify, and its model, to what has to be computed."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import RequestError
from ..models.builtin import builtin_revision
from ..spec.classes import CONFIDENCE, GROUND_CLASS, NOT_FOR_CLASSIFY, VEGETATION
from ..spec.classifying import HEIGHT, NOISE_SIDE, Classifying
from ..spec.features import IS_GROUND
from ..spec.settings import Settings, given_options
from .model import classifying_with, current_model, name_in_jobs

DEFAULT_OUTPUT = "classified"
BUILTIN_DEFAULTS: dict[str, Any] = {"noise": True, "vegetation_heights": (0.5, 1.5)}


def classifying_request(
    options: Mapping[str, Any], config: str | os.PathLike[str] | None
) -> tuple[Settings, Classifying]:
    """The settings' features are all that is computed: the model's inputs, and those that are written."""
    given = {name: value for name, value in given_options(options, config).items() if name not in NOT_FOR_CLASSIFY}
    written = given.get("features", ())
    model = current_model(options.get("model"), given["model"]) if "model" in given else None
    defaults = BUILTIN_DEFAULTS if model and builtin_revision(name_in_jobs(model)) else {}
    settings = _with_implied_options(replace(Settings(output=DEFAULT_OUTPUT, ground="auto"), **defaults | given))
    if model is None:
        if settings.confidence:
            raise RequestError("The ground filter gives no confidence. Give a --model, or leave --confidence out.")
        inputs: tuple[str, ...] = (IS_GROUND.name,)
        classifying = Classifying(written=written)
    else:
        recipe, classifying = classifying_with(model, written)
        if (settings.k or settings.radius) and settings.recipe().scales != recipe.scales:
            raise RequestError("Features are computed in the model's own neighbourhoods. Leave out `k` and `radius`.")
        inputs = recipe.features
        settings = replace(settings, model=name_in_jobs(model), k=recipe.k, radius=recipe.radius)
    gives_ground = settings.model is not None and GROUND_CLASS in classifying.codes(settings)
    noise = [NOISE_SIDE] if settings.noise or gives_ground else []  # a model never makes ground of low noise
    if settings.vegetation_heights and not VEGETATION & {each.code for each in classifying.classes}:
        raise RequestError("`vegetation_heights` splits a model's vegetation. Give a `model` that has class 3, 4 or 5.")
    heights = [HEIGHT] if settings.vegetation_heights else []
    settings = replace(settings, features=tuple(dict.fromkeys([*inputs, *noise, *heights, *written])))
    computed = [column.name for column in settings.recipe().columns]
    if settings.into and settings.into.lower() in (CONFIDENCE.name, *computed):
        raise RequestError(f"{settings.into} is the name of a feature. Give --into another name.")
    return settings, classifying


def _with_implied_options(settings: Settings) -> Settings:
    if settings.withhold_noise and settings.into:
        raise RequestError(
            "--withhold-noise changes the points' flags, which --into is meant to leave alone. Give --noise instead."
        )
    if settings.keep_ground and settings.model is None and not (settings.noise or settings.withhold_noise):
        raise RequestError("With --keep-ground the ground filter has nothing to do. Give a --model, or --noise.")
    kept = {*settings.keep_classes, *([GROUND_CLASS] if settings.keep_ground else [])}
    return replace(settings, noise=settings.noise or settings.withhold_noise, keep_classes=tuple(sorted(kept)))
