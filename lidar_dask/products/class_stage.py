"""The stage that gives a tile's points their classes, and compares those with the classes that they had."""

from typing import Any

import numpy as np

from ..compute.classifier import KEEPING_FIELDS, Classifier
from ..engines.base import Session
from ..spec.classes import CLASS_CODES, OVERLAP, UNCLASSIFIED, VEGETATION, sure_labels
from ..spec.classifying import Classifying
from ..spec.settings import Settings
from ..spec.steps import CLASS_BYTES, IN_CLASS_BYTES
from ..tiles.fields import from_class_bytes
from ..tiles.footprints import Footprint, area
from ..tiles.reader import InputTile
from ..tiles.stages import Batch, Stage

CHANGES = "changes"
DENSITY_RATIO = 3  # beyond which a model sees other neighbourhoods than it learnt from
OTHER_DENSITY = (
    "Its density is more than {ratio} times {word} than the {density:.3g} points/m² that the model learnt from, "
    "so its classes may be poor. Train a model on tiles like these."
)
NETWORKS_SPARSEST = 0.25  # points per square metre. A network learns from copies that are thinned almost so far
TOO_SPARSE = (
    f"It has under {NETWORKS_SPARSEST} points/m², which is too few for a network. Its classes may be poor, and lone "
    "points pass for noise. Check --units, and give the survey before it was thinned."
)


class Classify(Stage):
    """Of the batch's values, it leaves only the columns that are written."""

    def __init__(
        self, session: Session, settings: Settings, classifying: Classifying, tile: InputTile, footprint: Footprint
    ) -> None:
        self._session, self._settings, self._classifying = session, settings, classifying
        self._header, self._density = tile.source.header, len(tile) / area(footprint)
        self._classifier = Classifier(session, settings, classifying)
        # Points by their old class and their new one: first those that got the model's choice, and then the others.
        self.counts = {CHANGES: session.xp.zeros(2 * CLASS_CODES**2, np.int64)}

    def apply(self, batch: Batch) -> None:
        class_bytes, names = batch.fields[CLASS_BYTES], (*KEEPING_FIELDS, *self._classifying.fields)
        fields = {name: from_class_bytes(class_bytes, self._header, name) for name in names if name in IN_CLASS_BYTES}
        fields, batch.fields = fields | batch.fields, {CLASS_BYTES: class_bytes}  # which the sink needs
        found = self._classifier.classify(batch.values, batch.tags, fields)
        batch.classes, batch.values = found.classes, found.columns
        batch.withhold = found.is_noise if self._settings.withhold_noise else None
        old = ~found.is_chosen * np.int32(CLASS_CODES) + fields["classification"]
        self._session.count_values(old * np.int32(CLASS_CODES) + found.classes, self.counts[CHANGES])

    def figures(self) -> dict[str, Any]:
        counts = self._session.to_host(self.counts[CHANGES]).reshape(2, CLASS_CODES, CLASS_CODES)
        codes, changes = [each.code for each in self._classifying.classes], counts.sum(axis=0)
        in_output, changed = changes.sum(axis=0), changes.sum(axis=1) - np.diag(changes)
        lost = set(np.flatnonzero(changed).tolist()) - {0, UNCLASSIFIED, *self._classifying.codes(self._settings)}
        return {
            "class_points": {str(code): int(in_output[code]) for code in (*codes, *np.flatnonzero(in_output))},
            "overwritten_points": None if self._settings.into else {str(c): int(changed[c]) for c in sorted(lost)},
            "confusion": self._confusion(counts[0]),
        }

    def _confusion(self, chosen: np.ndarray) -> list[list[int]] | None:
        """None if the tile lacks the labels that would make it a test. Points in the overlap class may be anything."""
        classes = self._classifying.classes
        scored = chosen[:, [each.code for each in classes]]
        plants = [at for at, each in enumerate(classes) if each.code in VEGETATION]
        if self._settings.vegetation_heights and len(plants) == 1:  # the model's one class became three
            scored[:, plants[0]] = chosen[:, sorted(VEGETATION)].sum(axis=1)
        labels = [
            [label for label in sure if label != OVERLAP or each.code == OVERLAP]
            for each, sure in zip(classes, sure_labels(classes), strict=True)
        ]
        confusion = np.array([scored[members].sum(axis=0) for members in labels])
        has_labels = any(row.any() for each, row in zip(classes, confusion, strict=True) if each.code > UNCLASSIFIED)
        return confusion.tolist() if has_labels else None

    def notes(self) -> list[str]:
        if self._classifying.network and self._density < NETWORKS_SPARSEST:
            return [TOO_SPARSE]
        learnt = self._classifying.density
        if learnt is None or 1 / DENSITY_RATIO <= self._density / learnt <= DENSITY_RATIO:
            return []
        word = "higher" if self._density > learnt else "lower"
        return [OTHER_DENSITY.format(ratio=DENSITY_RATIO, word=word, density=learnt)]
