"""The stage that gives a tile's points their classes, and compares those with the classes that they had."""

from typing import Any

import numpy as np

from ..compute.classifier import KEEPING_FIELDS, Classifier
from ..engines.base import Session
from ..spec.classes import CLASS_CODES, OVERLAP, UNCLASSIFIED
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
        self._session, self._settings, self._classifying = session, settings, classifying
        self._reader, self._density = reader, density
        self._classifier = Classifier(session, settings, classifying)
        # Points by their old class and their new one: first those that got the model's choice, and then the others.
        self._counts = np.zeros((2, CLASS_CODES, CLASS_CODES), np.int64)

    def apply(self, batch: Batch) -> None:
        xp, names = self._session.xp, (*KEEPING_FIELDS, *self._classifying.fields)
        fields = {name: self._reader.field(batch.records, name) for name in names}
        found = self._classifier.classify(batch.values, batch.tags, fields)
        batch.classes, batch.values = found.classes, found.columns
        batch.withhold = found.is_noise if self._settings.withhold_noise else None
        old = ~found.is_chosen * np.int32(CLASS_CODES) + fields["classification"]
        counts = xp.bincount(old * np.int32(CLASS_CODES) + found.classes, minlength=self._counts.size)
        self._counts += self._session.to_host(counts).reshape(self._counts.shape)

    def figures(self) -> dict[str, Any]:
        codes, changes = [each.code for each in self._classifying.classes], self._counts.sum(axis=0)
        in_output, changed = changes.sum(axis=0), changes.sum(axis=1) - np.diag(changes)
        lost = set(np.flatnonzero(changed).tolist()) - {0, UNCLASSIFIED, *self._classifying.codes(self._settings)}
        return {
            "class_points": {str(code): int(in_output[code]) for code in (*codes, *np.flatnonzero(in_output))},
            "overwritten_points": None if self._settings.into else {str(c): int(changed[c]) for c in sorted(lost)},
            "confusion": self._confusion(),
        }

    def _confusion(self) -> list[list[int]] | None:
        """None if the tile lacks the labels that would make it a test. Points in the overlap class may be anything."""
        classes = self._classifying.classes
        scored = self._counts[0][:, [each.code for each in classes]]
        labels = [[label for label in each.members if label != OVERLAP or each.code == OVERLAP] for each in classes]
        confusion = np.array([scored[members].sum(axis=0) for members in labels])
        has_labels = any(row.any() for each, row in zip(classes, confusion, strict=True) if each.code > UNCLASSIFIED)
        return confusion.tolist() if has_labels else None

    def notes(self) -> list[str]:
        learnt = self._classifying.density
        if learnt is None or 1 / DENSITY_RATIO <= self._density / learnt <= DENSITY_RATIO:
            return []
        word = "higher" if self._density > learnt else "lower"
        return [OTHER_DENSITY.format(ratio=DENSITY_RATIO, word=word, density=learnt)]
