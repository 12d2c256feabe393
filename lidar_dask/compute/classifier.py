"""From a batch's features to its classes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..engines.base import Array, Session
from ..models.forest import Forest
from ..models.reading import stored_model
from ..spec.classes import (
    CHOICE,
    CLASS_CODES,
    CONFIDENCE,
    GROUND_CLASS,
    HIGH_NOISE,
    LOW_NOISE,
    PREDICTED_CLASS,
    UNCLASSIFIED,
    VEGETATION,
)
from ..spec.classifying import HEIGHT, NOISE_SIDE, Classifying
from ..spec.recipe import dropped_bits
from ..spec.settings import Settings
from ..spec.tags import IGNORED
from .columns import alone, rounded, side_by_side

KEEPING_FIELDS = ("classification", "withheld")  # they say which points keep their class


class Classified(NamedTuple):
    classes: Array  # uint8
    is_chosen: Array  # whether that is the model's choice, and not an old class or one that overruled it
    is_noise: Array | None  # whether a point was found to be noise, if noise was asked for
    columns: Array  # float32 of shape (points, columns): the features and the confidence that were asked for


class Classifier:
    def __init__(self, session: Session, settings: Settings, classifying: Classifying) -> None:
        self._session, self._settings, self._classifying = session, settings, classifying
        self._codes = session.upload(np.array([each.code for each in classifying.classes], np.uint8))
        self._stays = session.upload(np.isin(np.arange(CLASS_CODES), settings.keep_classes).astype(np.uint8))
        self._places = {column.name: at for at, column in enumerate(classifying.recipe(settings).batch_columns)}
        self._model = (
            stored_model(settings.model, classifying.digest) if settings.model and classifying.digest else None
        )

    def classify(self, features: Array, tags: Array, fields: Mapping[str, Array]) -> Classified:
        """`features` has the recipe's `batch_columns`. `fields` has the model's, and the KEEPING_FIELDS as uint8."""
        xp, old = self._session.xp, fields["classification"]
        choices, confidence = self._predict(features, fields)
        is_unchanged = self._stays[old] | fields["withheld"] | tags & np.uint8(IGNORED) != 0
        chosen = self._codes[choices]
        given, is_noise = self._overruled(chosen, features)
        is_chosen = ~is_unchanged & (given == chosen)
        given = self._split_by_height(given, features) if self._settings.vegetation_heights else given
        confidence = xp.where(is_chosen, confidence, np.float32(np.nan)) if self._settings.confidence else None
        return Classified(
            xp.where(is_unchanged, old, given),
            is_chosen,
            is_noise & ~is_unchanged if is_noise is not None else None,
            self._written(features, confidence),
        )

    def _overruled(self, classes: Array, features: Array) -> tuple[Array, Array | None]:
        """Noise and an approved ground overrule the model. Also returns which points were given a noise class."""
        xp, settings = self._session.xp, self._settings
        side = features[:, self._places[NOISE_SIDE]] if NOISE_SIDE in self._places else None
        if settings.keep_ground:
            classes = xp.where(classes == GROUND_CLASS, np.uint8(UNCLASSIFIED), classes)
        elif side is not None:
            classes = xp.where((classes == GROUND_CLASS) & (side != 0), np.uint8(UNCLASSIFIED), classes)
        if side is None or not settings.noise:
            return classes, None
        is_low, is_high = side < 0, side > 0
        return xp.where(is_low, np.uint8(LOW_NOISE), xp.where(is_high, np.uint8(HIGH_NOISE), classes)), is_low | is_high

    def _split_by_height(self, classes: Array, features: Array) -> Array:
        """Vegetation becomes low, medium or high. With no ground in reach it stays as it is."""
        height, (medium, high) = features[:, self._places[HEIGHT]], map(np.float32, self._settings.vegetation_heights)
        by_height = (height >= medium).astype(np.uint8) + (height >= high) + np.uint8(min(VEGETATION))
        is_split = (classes >= min(VEGETATION)) & (classes <= max(VEGETATION)) & (height == height)
        return self._session.xp.where(is_split, by_height, classes)

    def _predict(self, features: Array, fields: Mapping[str, Array]) -> tuple[Array, Array | None]:
        """Each point's most probable class, and its probability."""
        xp = self._session.xp
        if self._classifying.network:  # its step has chosen
            return features[:, self._places[CHOICE.name]].astype(np.int32), features[:, self._places[CONFIDENCE.name]]
        places = [
            alone(fields[name].astype(np.float32))
            if name in self._classifying.fields
            else (features, self._places[name])
            for name in self._classifying.inputs
        ]
        inputs = side_by_side(xp, places)
        if not isinstance(self._model, Forest):
            return (inputs[:, 0] == 1).astype(np.int32), None  # is_ground
        probabilities = self._session.predict(self._model, inputs)
        choices, highest = xp.zeros(len(inputs), np.int32), probabilities[:, 0]
        for choice in range(1, self._model.classes):  # quicker than a reduction along so short an axis
            choices = xp.where(probabilities[:, choice] > highest, np.int32(choice), choices)
            highest = xp.maximum(highest, probabilities[:, choice])
        return choices, highest

    def _written(self, features: Array, confidence: Array | None) -> Array:
        xp, dropped, places = self._session.xp, dropped_bits(self._settings.precision), []
        for column in self._classifying.columns(self._settings):
            if column.feature is not PREDICTED_CLASS:
                values = confidence if column.feature is CONFIDENCE else features[:, self._places[column.name]]
                places.append(alone(rounded(xp, values, 0 if column.feature.is_count else dropped)))
        return side_by_side(xp, places) if places else xp.empty((len(features), 0), np.float32)
