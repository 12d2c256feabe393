"""The classes that points can get, and the options that `classify` and `train` do not take."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .features import Feature

UNCLASSIFIED, GROUND_CLASS, LOW_NOISE, OVERLAP, HIGH_NOISE = 1, 2, 7, 12, 18
CLASS_CODES = 256
CLASS_NAMES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road",
    12: "overlap",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
}
VEGETATION = {3, 4, 5}
CONFIDENCE = Feature("confidence", "", "", "0 to 1", "the probability of the class that was chosen")
CHOICE = Feature("choice", "", "", "0 or more", "the place of the most probable class among a network's")
PREDICTED_CLASS = Feature("class", "", "", "0 to 255", "the most probable class")
LEARNERS = ("lightgbm", "cuml", "network")
# Options of `submit` that these commands do not take. Nothing that a model reads may come from the labels.
NOT_FOR_CLASSIFY = ("ground", "ground_classes", "search")
NOT_FOR_TRAIN = (
    *(*NOT_FOR_CLASSIFY, "ignore_classes", "model", "keep_classes", "into", "confidence"),
    *("noise", "withhold_noise", "keep_ground", "vegetation_heights"),
    *("output", "format", "precision", "dry_run", "detach"),
)


@dataclass(frozen=True, order=True)
class Class:
    """A class that is predicted."""

    code: int
    members: tuple[int, ...]  # the labels that count as this class

    @property
    def name(self) -> str:
        labels = set(self.members) - ({UNCLASSIFIED} if self.code in VEGETATION else set())  # which may be partial
        if len(self.members) > 1 and labels <= VEGETATION:
            return "vegetation"
        return CLASS_NAMES.get(self.code, "")

    def __str__(self) -> str:
        return f"{self.code} {self.name}".strip()


def sure_labels(classes: Sequence[Class]) -> list[list[int]]:
    """For each class, the labels that no other class has. The others are partial, and no point is scored by them."""
    times = Counter(label for each in classes for label in each.members)
    return [[label for label in each.members if times[label] == 1] for each in classes]


GROUND_AND_REST = (
    Class(UNCLASSIFIED, (UNCLASSIFIED, *range(GROUND_CLASS + 1, CLASS_CODES))),
    Class(GROUND_CLASS, (GROUND_CLASS,)),
)
