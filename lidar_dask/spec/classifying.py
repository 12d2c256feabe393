"""How points are to be classified: what a job or an array needs to know of the model, without its trees or layers."""

from dataclasses import dataclass, replace

import numpy as np

from .classes import CONFIDENCE, GROUND_AND_REST, HIGH_NOISE, LOW_NOISE, PREDICTED_CLASS, VEGETATION, Class
from .recipe import NOISE_CLASSES, Column, Recipe
from .settings import Settings
from .steps import NetworkStep

NOISE_SIDE = "noise_side"  # the feature that is -1 for low noise, 1 for high noise, and otherwise 0
HEIGHT = "height_above_surface"  # by which vegetation is split


@dataclass(frozen=True)
class Classifying:
    """Without a model, the ground filter tells the ground from the rest."""

    classes: tuple[Class, ...] = GROUND_AND_REST
    digest: str | None = None  # of the model's file
    inputs: tuple[str, ...] = ("is_ground",)  # columns of the recipe and fields of the tiles, in the model's order
    fields: tuple[str, ...] = ()  # those of the inputs that are fields
    density: float | None = None  # points per square metre in the tiles that the model learnt from
    written: tuple[str, ...] = ()  # features that the outputs get too
    learnt_on_another_filter: bool = False  # whether the ground filter has had a new revision since the model was made
    network: NetworkStep | None = None  # if the model is one. Then that step reads its inputs and fields

    def recipe(self, settings: Settings) -> Recipe:
        """Noise and withheld points that keep their class are left out, so they shape no result.

        A model's inputs are never rounded. Features that are written are rounded afterwards.
        """
        ignored = {*settings.ignore_classes, *(set(settings.keep_classes) & set(NOISE_CLASSES))}
        recipe = replace(
            settings.recipe(), precision="full", ignore_classes=tuple(sorted(ignored)), ignore_withheld=True
        )
        if self.network is None:
            return recipe
        step = replace(self.network, passes_on=(NOISE_SIDE, HEIGHT, *self.written))
        return replace(recipe, product_steps=(step,), margin=step.margin)

    def codes(self, settings: Settings) -> set[int]:
        """The classes that it can give."""
        noise = {LOW_NOISE, HIGH_NOISE} if settings.noise else set()
        return {each.code for each in self.classes} | noise | (VEGETATION if settings.vegetation_heights else set())

    def columns(self, settings: Settings) -> tuple[Column, ...]:
        """What an output gets beside the input's fields."""
        return (
            *(column for column in settings.recipe().columns if column.feature.name in self.written),
            *([Column(CONFIDENCE.name, CONFIDENCE)] if settings.confidence else []),
            *([Column(settings.into, PREDICTED_CLASS, dtype=np.dtype(np.uint8))] if settings.into else []),
        )
