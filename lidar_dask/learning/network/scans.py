"""Labelled clouds, and varied copies of them that stand for other surveys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...spec.classes import CLASS_CODES, Class

UNLABELLED = CLASS_CODES  # as a label, it is a member of no class
MOST_STRETCH = 1.25
SPARSEST = 0.4  # points per square metre
MOST_NOISE = 0.04  # metres, in z
MOST_SLOPE, HILL_METRES = 0.15, (20, 80)  # of the hills that are added, and their width in radians
# How often a copy gets each change.
THINNED, NOISY, HILLY, WITHOUT_RETURNS = 0.75, 0.4, 0.3, 0.2
DENSITY_CELL = 4  # metres


@dataclass(frozen=True)
class Scan:
    xyz: np.ndarray  # (n, 3) float64 metres
    return_number: np.ndarray  # these two are uint8
    number_of_returns: np.ndarray
    classes: np.ndarray  # each point's label

    def __len__(self) -> int:
        return len(self.xyz)

    def take(self, rows: np.ndarray) -> "Scan":
        return Scan(self.xyz[rows], self.return_number[rows], self.number_of_returns[rows], self.classes[rows])

    @classmethod
    def joined(cls, scans: Sequence["Scan"]) -> "Scan":
        return cls(*(np.concatenate([vars(scan)[name] for scan in scans]) for name in vars(scans[0])))

    @property
    def density(self) -> float:
        """Points per square metre, where there are any."""
        column, row = np.floor(self.xyz[:, :2] / DENSITY_CELL).astype(np.int64).T
        return len(self) / (len(np.unique((column << 32) + row)) * DENSITY_CELL**2)

    def thinned(self, share: float, random: np.random.Generator) -> "Scan":
        """At least one point stays."""
        lots = random.random(len(self))
        return self.take(np.flatnonzero(lots <= max(share, lots.min())))

    def without_returns(self) -> "Scan":
        return replace(self, return_number=np.ones(len(self), np.uint8), number_of_returns=np.ones(len(self), np.uint8))


def allowed_classes(classes: Sequence[Class]) -> np.ndarray:
    """For each label, whether it may be each class. A label that may be several is partial."""
    allowed = np.zeros((UNLABELLED + 1, len(classes)), np.bool_)
    for at, each in enumerate(classes):
        allowed[list(each.members), at] = True
    return allowed


def varied(scan: Scan, density: float, random: np.random.Generator) -> Scan:
    """Turned, stretched and perhaps mirrored; and at times thinned, noisy, on hills, or without return numbers."""
    if random.random() < THINNED and density > SPARSEST:
        scan = scan.thinned((SPARSEST / density) ** random.random(), random)
    if random.random() < WITHOUT_RETURNS:
        scan = scan.without_returns()
    angle, mirror = random.uniform(0, 2 * np.pi), random.choice([-1, 1])
    across, up = MOST_STRETCH ** random.uniform(-1, 1, 2)
    x, y, z = (scan.xyz - scan.xyz[0]).T
    cos, sin = across * np.cos(angle), across * np.sin(angle)
    x, y, z = mirror * (cos * x - sin * y), sin * x + cos * y, up * z
    if random.random() < HILLY:
        width, slope = random.uniform(*HILL_METRES), random.uniform(0, MOST_SLOPE)
        z += slope * width * np.sin(x / width) * np.cos(y / width)
    if random.random() < NOISY:
        z += random.normal(0, random.uniform(0, MOST_NOISE), len(z))
    return replace(scan, xyz=np.column_stack([x, y, z]).round(3))
