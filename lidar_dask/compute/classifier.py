"""From a batch's features to its classes."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import xxhash

from ..engines.base import Array, Session
from ..errors import RequestError, TileError
from ..models.file import unpack_model
from ..models.forest import Forest
from ..spec.classes import CLASS_CODES, CONFIDENCE, PREDICTED_CLASS
from ..spec.classifying import Classifying
from ..spec.recipe import dropped_bits
from ..spec.settings import Settings
from ..spec.tags import IGNORED
from ..storage import store_for
from .columns import alone, rounded, side_by_side

KEEPING_FIELDS = ("classification", "withheld")  # they say which points keep their class


class Classified(NamedTuple):
    classes: Array  # uint8
    is_unchanged: Array  # whether a point has its old class, whatever was predicted
    choices: Array  # int32: the place of what was predicted, in the list of classes
    columns: Array  # float32 of shape (points, columns): the features and the confidence that were asked for


def read_model_file(path: str) -> tuple[bytes, str]:
    """Its bytes, and their digest."""
    try:
        with store_for(path).open(path) as file:
            data = file.read(0, file.size)
    except TileError as error:
        raise RequestError(f"The model {path} cannot be read. {error}") from None
    return data, xxhash.xxh3_64_hexdigest(data)


@lru_cache(maxsize=2)
def _forest(path: str, digest: str) -> Forest:
    """Workers read the model for themselves, as they do the tiles."""
    data, found = read_model_file(path)
    if found != digest:
        raise RequestError(f"The model {path} has changed since it was loaded. Run the job again.")
    return unpack_model(data, path)[1]


class Classifier:
    def __init__(self, session: Session, settings: Settings, classifying: Classifying) -> None:
        self._session, self._settings, self._classifying = session, settings, classifying
        self._codes = session.upload(np.array([each.code for each in classifying.classes], np.uint8))
        self._stays = session.upload(np.isin(np.arange(CLASS_CODES), settings.keep_classes).astype(np.uint8))
        self._places = {column.name: at for at, column in enumerate(settings.recipe().columns)}
        self._forest = _forest(settings.model, classifying.digest) if settings.model and classifying.digest else None

    def classify(self, features: Array, tags: Array, fields: Mapping[str, Array]) -> Classified:
        """`features` has the recipe's columns. `fields` has the model's, and the KEEPING_FIELDS as uint8."""
        xp, old = self._session.xp, fields["classification"]
        places = [
            alone(fields[name].astype(np.float32))
            if name in self._classifying.fields
            else (features, self._places[name])
            for name in self._classifying.inputs
        ]
        choices, confidence = self._predict(side_by_side(xp, places))
        is_unchanged = self._stays[old] | fields["withheld"] | tags & np.uint8(IGNORED) != 0
        confidence = xp.where(is_unchanged, np.float32(np.nan), confidence) if self._settings.confidence else None
        classes = xp.where(is_unchanged, old, self._codes[choices])
        return Classified(classes, is_unchanged, choices, self._written(features, confidence))

    def _predict(self, inputs: Array) -> tuple[Array, Array | None]:
        """Each point's most probable class, and its probability."""
        xp = self._session.xp
        if self._forest is None:
            return (inputs[:, 0] == 1).astype(np.int32), None  # is_ground
        probabilities = self._session.predict(self._forest, inputs)
        choices, highest = xp.zeros(len(inputs), np.int32), probabilities[:, 0]
        for choice in range(1, self._forest.classes):  # quicker than a reduction along so short an axis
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
