"""From a request to classify, and its model, to what has to be computed."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import RequestError
from ..spec.classes import CONFIDENCE, NOT_FOR_CLASSIFY
from ..spec.classifying import Classifying
from ..spec.features import IS_GROUND
from ..spec.settings import Settings, given_options
from .model import classifying_with, current_model

DEFAULT_OUTPUT = "classified"


def classifying_request(
    options: Mapping[str, Any], config: str | os.PathLike[str] | None
) -> tuple[Settings, Classifying]:
    """The settings' features are all that is computed: the model's inputs, and those that are written."""
    given = {name: value for name, value in given_options(options, config).items() if name not in NOT_FOR_CLASSIFY}
    written = given.get("features", ())
    settings = replace(Settings(output=DEFAULT_OUTPUT, ground="auto"), **given)
    if settings.model is None:
        if settings.confidence:
            raise RequestError("The ground filter gives no confidence. Give a --model, or leave --confidence out.")
        inputs: tuple[str, ...] = (IS_GROUND.name,)
        classifying = Classifying(written=written)
    else:
        model = current_model(options.get("model"), settings.model)
        recipe, classifying = classifying_with(model, written)
        if (settings.k or settings.radius) and settings.recipe().scales != recipe.scales:
            raise RequestError("Features are computed in the model's own neighbourhoods. Leave out `k` and `radius`.")
        inputs = recipe.features
        settings = replace(settings, model=os.fspath(model), k=recipe.k, radius=recipe.radius)
    settings = replace(settings, features=tuple(dict.fromkeys([*inputs, *written])))
    computed = [column.name for column in settings.recipe().columns]
    if settings.into and settings.into.lower() in (CONFIDENCE.name, *computed):
        raise RequestError(f"{settings.into} is the name of a feature. Give --into another name.")
    return settings, classifying
