"""Labelled points, and their ASPRS classes."""

from dataclasses import dataclass

import numpy as np

UNKNOWN, OTHER, GROUND, VEGETATION, BUILDING, BRIDGE = 0, 1, 2, 5, 6, 17


@dataclass
class Scan:
    xyz: np.ndarray  # (n, 3) float64, in metres
    return_number: np.ndarray  # uint8, like the next two
    number_of_returns: np.ndarray
    classes: np.ndarray
