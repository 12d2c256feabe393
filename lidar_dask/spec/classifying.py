"""How points are to be classified: what a job or an array needs to know of the model, without its trees."""

from dataclasses import dataclass, replace

import numpy as np

from .classes import CONFIDENCE, GROUND_AND_REST, PREDICTED_CLASS, Class
from .recipe import Column, Recipe
from .settings import Settings


@dataclass(frozen=True)
class Classifying:
    """Without a model, the ground filter tells the ground from the rest."""

    classes: tuple[Class, ...] = GROUND_AND_REST
    digest: str | None = None  # of the model's file
    inputs: tuple[str, ...] = ("is_ground",)  # columns of the recipe and fields of the tiles, in the model's order
    fields: tuple[str, ...] = ()  # those of the inputs that are fields
    density: float | None = None  # points per square metre in the tiles that the model learnt from
    written: tuple[str, ...] = ()  # features that the outputs get too

    def recipe(self, settings: Settings) -> Recipe:
        """A model's inputs are never rounded. Features that are written are rounded afterwards."""
        return replace(settings.recipe(), precision="full")

    def columns(self, settings: Settings) -> tuple[Column, ...]:
        """What an output gets beside the input's fields."""
        return (
            *(column for column in settings.recipe().columns if column.feature.name in self.written),
            *([Column(CONFIDENCE.name, CONFIDENCE)] if settings.confidence else []),
            *([Column(settings.into, PREDICTED_CLASS, dtype=np.dtype(np.uint8))] if settings.into else []),
        )
