"""The stage that gives a tile's points their classes, and compares those with its labels."""

from typing import Any

import numpy as np

from ..compute.classifier import KEEPING_FIELDS, Classifier
from ..engines.base import Session
from ..spec.classes import CLASS_CODES, UNCLASSIFIED
from ..spec.classifying import Classifying
from ..spec.settings import Settings
from ..tiles.records import RecordReader
from ..tiles.stages import Batch, Stage

DENSITY_RATIO = 3  # beyond which a model sees other neighbourhoods than it learnt from
OTHER_DENSITY = (
    "Its density is more than {ratio} times {word} than the {density:.3g} points/m² that the model learnt from, "
    "so its classes may be poor. Train a model on tiles like these."
)


class Classify(Stage):
    """Of the batch's values, it leaves only the columns that are written."""

    def __init__(
        self, session: Session, settings: Settings, classifying: Classifying, reader: RecordReader, density: float
    ) -> None:
        self._session, self._reader, self._density = session, reader, density
        self._classifier = Classifier(session, settings, classifying)
        self._classifying = classifying
        # Points by their old class and their new one. The last row has those that keep theirs.
        self._counts = np.zeros((CLASS_CODES + 1, len(self._classifying.classes)), np.int64)

    def apply(self, batch: Batch) -> None:
        xp, names = self._session.xp, (*KEEPING_FIELDS, *self._classifying.fields)
        fields = {name: self._reader.field(batch.records, name) for name in names}
        batch.classes, is_unchanged, choices, batch.values = self._classifier.classify(batch.values, batch.tags, fields)
        old = xp.where(is_unchanged, np.int32(CLASS_CODES), fields["classification"].astype(np.int32))
        counts = xp.bincount(old * self._counts.shape[1] + choices, minlength=self._counts.size)
        self._counts += self._session.to_host(counts).reshape(self._counts.shape)

    def figures(self) -> dict[str, Any]:
        classes, counts = self._classifying.classes, self._counts[:CLASS_CODES]
        confusion = np.array([counts[list(each.members)].sum(axis=0) for each in classes])
        has_labels = counts[UNCLASSIFIED + 1 :].any() and confusion.any()
        return {
            "class_points": {str(each.code): int(n) for each, n in zip(classes, counts.sum(axis=0), strict=True)},
            "confusion": confusion.tolist() if has_labels else None,
        }

    def notes(self) -> list[str]:
        learnt = self._classifying.density
        if learnt is None or 1 / DENSITY_RATIO <= self._density / learnt <= DENSITY_RATIO:
            return []
        word = "higher" if self._density > learnt else "lower"
        return [OTHER_DENSITY.format(ratio=DENSITY_RATIO, word=word, density=learnt)]
