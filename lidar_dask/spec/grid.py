"""Integer grids. The engines see only integer coordinates, so that sums are exact in any order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

FINE_STEPS = 2.0**24  # per metre, for coordinates that share no decimal grid
MOST_HALVINGS = 30  # of the fine grid's step, for a tiny cloud
DECIMALS = 7  # grids from 1 to 1e-6 are recognised
DECIMAL_TOLERANCE = 2.0**-26  # closer to a decimal grid than the fine grid could bring them
NARROW_REACH = 2**21  # steps, up to which a neighbourhood's sums fit in int64
MAX_COORDINATE = 1e11
Triple = tuple[float, float, float]


def fine_steps(span: float) -> float:
    """Per unit, for a cloud of this size. One under a unit across gets as many steps as one of a whole unit."""
    return FINE_STEPS * 2.0 ** min(max(-math.floor(math.log2(span or 1)), 0), MOST_HALVINGS)


def triple(values: Sequence[float] | np.ndarray) -> Triple:
    return float(values[0]), float(values[1]), float(values[2])


def is_whole(values: np.ndarray, noise: np.ndarray | float = 0.0) -> bool:
    return bool(np.all(np.abs(values - np.rint(values)) <= 1e-12 * np.abs(values) + noise))


@dataclass(frozen=True)
class Metric:
    """A step along an axis is `weights[axis] / per_metre` metres.

    On a decimal grid both are whole numbers. Covariances are then one exact integer divided by another,
    and do not depend on which of several fitting grids was used.
    """

    weights: Triple
    per_metre: float

    @classmethod
    def of(cls, steps: Sequence[float] | np.ndarray) -> "Metric":
        return cls._of(triple(steps))

    @classmethod
    @lru_cache(maxsize=64)
    def _of(cls, steps: Triple) -> "Metric":
        metres = np.array(steps)
        for per_metre in (*10.0 ** np.arange(DECIMALS), 1 / metres.min()):
            if is_whole(metres * per_metre):
                return cls(triple(np.rint(metres * per_metre)), float(per_metre))
        return cls(triple(metres / metres.min()), float(1 / metres.min()))

    def squared(self, metres: float) -> float:
        """A radius as a weighted squared distance, with the boundary safely inside."""
        return (metres * self.per_metre) ** 2 * (1 + 1e-14)

    def steps(self, metres: float) -> np.ndarray:
        """At least that length, along each axis."""
        return np.floor(metres * self.per_metre / np.array(self.weights)).astype(np.int64) + 1


@dataclass(frozen=True)
class Frame:
    """How a file's integers map to metres: `integer * step + origin`."""

    step: Triple
    origin: Triple

    @classmethod
    def of(cls, scale: Triple, offset: Triple, unit: Triple) -> "Frame":
        return cls(triple(np.multiply(scale, unit)), triple(np.multiply(offset, unit)))

    def conversion(self, target: "Frame") -> tuple[np.ndarray, np.ndarray]:
        """The factor and shift, per axis, that take our integers to those of `target`."""
        return np.divide(self.step, target.step), np.subtract(self.origin, target.origin) / target.step


def common_frame(frames: Sequence[Frame], unit: Triple) -> Frame:
    """The coarsest grid that holds every frame's points exactly, else the fine grid, at the first frame's origin."""
    steps, origins = np.array([frame.step for frame in frames]), np.array([frame.origin for frame in frames])
    chosen = []
    for axis in range(3):
        shifts = origins[:, axis] - origins[0, axis]
        noise = 4 * np.spacing(np.abs(origins[:, axis]).max())
        sizes = np.abs(steps[:, axis])
        fitting = (
            step
            for step in (sizes.min(), *(unit[axis] / 10.0**power for power in range(DECIMALS)))
            if step * FINE_STEPS >= 1 and is_whole(sizes / step) and is_whole(shifts / step, noise / step)
        )
        chosen.append(next(fitting, 1 / FINE_STEPS))
    return Frame(triple(chosen), frames[0].origin)
