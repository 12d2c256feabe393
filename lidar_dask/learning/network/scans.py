"""Labelled clouds, and varied copies of them that stand for other surveys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...spec.classes import CLASS_CODES, Class

UNLABELLED = CLASS_CODES  # as a label, it is a member of no class
MOST_STRETCH = 1.25
SPARSEST = 0.4  # points per square metre
MOST_NOISE = 0.05  # metres, in z
LINES_APART = 0.12, 0.12, 0.05  # metres: the deviation of a flight line's shift, at most
HILL_SLOPE, HILL_METRES = 0.15, (20, 80)  # at most; and the hills' width for each radian
BAND_METRES, MOST_REPEATS, REPEAT_METRES = 6, 6, 0.04  # where a scanner's mirror turns, its points crowd together
STRAY_GROUPS, STRAY_POINTS = (5, 200), 15  # groups for each million points, and points in a group at most
STRAY_METRES, STRAYS_BELOW = (0.5, 40), 0.85  # from the point that they stem from, and the share that lie below it
# How often a copy gets each change.
THINNED, NOISY, MISALIGNED, CROWDED, HILLY, WITHOUT_RETURNS, FIRST_RETURNS = 0.65, 0.35, 0.25, 0.12, 0.3, 0.2, 0.08
WITH_STRAYS = 0.3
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
    """Turned, stretched and perhaps mirrored; and at times sparser, on hills, or with another scanner's faults."""
    if random.random() < THINNED and density > SPARSEST:
        scan = scan.thinned((SPARSEST / density) ** random.random(), random)
    if random.random() < FIRST_RETURNS and (is_first := scan.return_number <= 1).any():
        scan = scan.take(np.flatnonzero(is_first)).without_returns()
    elif random.random() < WITHOUT_RETURNS:
        scan = scan.without_returns()
    angle, mirror = random.uniform(0, 2 * np.pi), random.choice([-1, 1])
    across, up = MOST_STRETCH ** random.uniform(-1, 1, 2)
    x, y, z = (scan.xyz - scan.xyz[0]).T
    cos, sin = across * np.cos(angle), across * np.sin(angle)
    scan = replace(scan, xyz=np.column_stack([mirror * (cos * x - sin * y), sin * x + cos * y, up * z]))
    if random.random() < HILLY:
        scan = on_hills(scan, random.uniform(0, HILL_SLOPE), random.uniform(*HILL_METRES))
    if random.random() < MISALIGNED:
        shifts = random.normal(0, LINES_APART, (random.integers(2, 4), 3)) * random.random()
        scan.xyz[:] += shifts[random.integers(len(shifts), size=len(scan))]
    if random.random() < NOISY:
        scan.xyz[:, 2] += random.normal(0, random.uniform(0, MOST_NOISE), len(scan))
    if random.random() < CROWDED:
        scan = _crowded(scan, random)
    if random.random() < WITH_STRAYS:
        scan = Scan.joined([scan, _strays(scan, random)])
    return replace(scan, xyz=scan.xyz.round(3))


def on_hills(scan: Scan, slope: float, width: float) -> Scan:
    xyz = scan.xyz.copy()
    xyz[:, 2] += slope * width * np.sin(xyz[:, 0] / width) * np.cos(xyz[:, 1] / width)
    return replace(scan, xyz=xyz)


def _strays(scan: Scan, random: np.random.Generator) -> Scan:
    """Small groups of false points, as from a pulse that glass or water has mirrored. They have no labels."""
    (fewest, most), (nearest, farthest) = np.log([STRAY_GROUPS, STRAY_METRES])
    groups = 1 + int(len(scan) / 1e6 * np.exp(random.uniform(fewest, most)))
    rises = np.exp(random.uniform(nearest, farthest, groups)) * np.where(random.random(groups) < STRAYS_BELOW, -1, 1)
    sizes = (STRAY_POINTS ** random.random(groups)).astype(int)
    strays = scan.take(np.repeat(random.integers(len(scan), size=groups), sizes))
    strays.xyz[:, 2] += np.repeat(rises, sizes)
    xyz = strays.xyz + random.normal(0, [0.4, 0.4, 0.1], (len(strays), 3))
    return replace(strays, xyz=xyz, classes=np.full(len(strays), UNLABELLED, np.int16))


def _crowded(scan: Scan, random: np.random.Generator) -> Scan:
    """In every fifth band, each point comes several times, almost in one place."""
    repeats = np.where(scan.xyz[:, 0] // BAND_METRES % 5 == 0, random.integers(2, MOST_REPEATS + 1), 1)
    rows = np.repeat(np.arange(len(scan)), repeats)
    scan, is_repeat = scan.take(rows), np.diff(rows, prepend=-1) == 0
    scan.xyz[is_repeat] += random.normal(0, random.uniform(0, REPEAT_METRES, 3) * [1, 1, 0.5], (is_repeat.sum(), 3))
    return scan
