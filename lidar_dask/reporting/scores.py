"""How well predicted classes agree with labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import text
from ..spec.classes import VEGETATION, Class


@dataclass(frozen=True, eq=False)
class Scores:
    classes: Sequence[Class]
    confusion: np.ndarray  # points, with a row for each true class and a column for each predicted one

    @property
    def iou(self) -> dict[Class, float]:
        """In percent, for the classes that the labels have."""
        right, true = np.diag(self.confusion), self.confusion.sum(axis=1)
        union = true + self.confusion.sum(axis=0) - right
        return {own: float(100 * right[at] / union[at]) for at, own in enumerate(self.classes) if true[at]}

    @property
    def mean_iou(self) -> float:
        return float(np.mean(list(self.iou.values())))

    @property
    def accuracy(self) -> float:
        return float(100 * np.trace(self.confusion) / self.confusion.sum())

    def to_dict(self) -> dict[str, Any]:
        return {
            "classes": [own.code for own in self.classes],
            "iou": {own.code: iou for own, iou in self.iou.items()},
            "mean_iou": self.mean_iou,
            "accuracy": self.accuracy,
            "confusion": self.confusion.tolist(),
        }

    def lines(self) -> list[str]:
        """A table of each true class: its IoU, and how many of its points were predicted as what."""
        rows = [["True class", "IoU", *(f"as {own.code}" for own in self.classes)]]
        for own, counts in zip(self.classes, self.confusion, strict=True):
            rows.append([str(own), f"{self.iou[own]:.1f}" if own in self.iou else "", *(f"{n:,}" for n in counts)])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = ["  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        table.append(f"  Mean IoU {self.mean_iou:.1f}, accuracy {self.accuracy:.1f}%.")
        if unscored := [str(own) for own in self.classes if own not in self.iou]:
            table.append(f"  The mean leaves out {', '.join(unscored)}: no scored point has such a label.")
        return table


def classes_of(entries: list[dict[str, Any]]) -> tuple[Class, ...]:
    """From JSON."""
    return tuple(Class(entry["code"], tuple(entry["members"])) for entry in entries)


def scores_of_job(report: dict[str, Any]) -> Scores | None:
    """Over the tiles with labels that the job classified. Those whose outputs it kept are not among them."""
    found = [tile["confusion"] for tile in report["tiles"] if tile.get("confusion")]
    return Scores(classes_of(report["settings"]["purpose"]["classes"]), np.sum(found, axis=0)) if found else None


def class_lines(report: dict[str, Any]) -> list[str]:
    """What a report says of the classes in the outputs that its job made."""
    points = sum((Counter(tile.get("class_points")) for tile in report["tiles"]), Counter[str]())
    if not points:
        return []
    classes = classes_of(report["settings"]["purpose"]["classes"])
    if report["settings"].get("vegetation_heights"):  # then each is a class of its own
        classes = tuple(each for each in classes if each.code not in VEGETATION)
    others = sorted({int(code) for code in +points} - {each.code for each in classes})
    classes += tuple(Class(code, (code,)) for code in others)
    shares = (f"{each} {_share(points[str(each.code)], points.total())}" for each in classes)
    lines = [*_overwritten_lines(report), f"Classes given: {', '.join(shares)}."]
    if scores := scores_of_job(report):
        scored = text.counted(sum(bool(tile.get("confusion")) for tile in report["tiles"]), "tile")
        lines += [f"Against the input's labels, in {scored}:", *scores.lines()]
    return lines


def _share(count: int, total: int) -> str:
    return "under 0.1%" if 0 < count < total / 1000 else f"{count / total:.1%}"


def _overwritten_lines(report: dict[str, Any]) -> list[str]:
    lost = sum((Counter(tile.get("overwritten_points")) for tile in report["tiles"]), Counter[str]())
    codes = sorted(map(int, lost))
    to_keep = ",".join(map(str, sorted({*codes, *report["settings"]["keep_classes"]})))
    return [
        f"Note: {text.counted(lost.total(), 'point')} lost a class that this job does not give "
        f"({', '.join(map(str, codes))}). The inputs still have it. To keep it in the outputs, give "
        f"--keep-classes {to_keep} --overwrite."
    ] * bool(lost)
