"""From a request to classify, and its model, to what has to be computed."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import RequestError
from ..spec.features import IS_GROUND
from ..spec.purposes import CONFIDENCE, NOT_FOR_CLASSIFY, Classifying
from ..spec.settings import Settings, given_options
from .model import current_model, model_purpose

DEFAULT_OUTPUT = "classified"


def classifying_settings(options: Mapping[str, Any], config: str | os.PathLike[str] | None) -> Settings:
    """Their features are all that is computed: the model's inputs, and those that are written."""
    given = {name: value for name, value in given_options(options, config).items() if name not in NOT_FOR_CLASSIFY}
    written = given.get("features", ())
    settings = replace(Settings(output=DEFAULT_OUTPUT, ground="auto"), **given)
    if settings.model is None:
        if settings.confidence:
            raise RequestError("The ground filter gives no confidence. Give a --model, or leave --confidence out.")
        inputs: tuple[str, ...] = (IS_GROUND.name,)
        purpose = Classifying(written=written)
    else:
        model = current_model(options.get("model"), settings.model)
        recipe, purpose = model_purpose(model, written)
        if (settings.k or settings.radius) and settings.recipe().scales != recipe.scales:
            raise RequestError("Features are computed in the model's own neighbourhoods. Leave out k and radius.")
        inputs = recipe.features
        settings = replace(settings, model=os.fspath(model), k=recipe.k, radius=recipe.radius)
    settings = replace(settings, features=tuple(dict.fromkeys([*inputs, *written])), purpose=purpose)
    if settings.into and settings.into.lower() in (CONFIDENCE.name, *(c.name for c in settings.recipe().columns)):
        raise RequestError(f"{settings.into} is the name of a feature. Give --into another name.")
    settings.recipe()
    return settings
