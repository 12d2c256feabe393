"""Which samples a model is scored on. Whole tiles or squares are left out, since near points are alike."""

from collections.abc import Iterator

import numpy as np

from .. import text
from ..errors import RequestError

SHARE = 0.2
FEWEST_GROUPS = 5
SQUARE_SIDES = (200, 100, 50, 25, 10, 5, 2)  # metres; the first that gives enough squares is taken
FEWEST_SQUARES = 15
DRAWS = 50


def squares(xy: np.ndarray, side: float) -> np.ndarray:
    """A number from 0 for the square that each point lies in."""
    column, row = np.floor(xy / side).astype(np.int64).T
    return np.unique((column << 32) + row, return_inverse=True)[1]


def _groupings(tiles: np.ndarray, xy: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Each sample's group, and a noun for one. Squares also serve where each tile has a class that no other has."""
    groups = np.unique(tiles, return_inverse=True)[1]
    if groups.max() + 1 >= FEWEST_GROUPS:
        yield groups, "tile"
    for side in SQUARE_SIDES:
        groups = squares(xy, side)
        if groups.max() + 1 >= FEWEST_SQUARES or side == SQUARE_SIDES[-1]:
            yield groups, f"{side} m square"


def hold_out(tiles: np.ndarray, xy: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    """A mask, and words for it. Of some random choices, it is the one that takes the most even share of each class."""
    for groups, noun in _groupings(tiles, xy):
        counts = np.zeros((groups.max() + 1, labels.max() + 1))
        np.add.at(counts, (groups, labels), 1)
        random, size = np.random.default_rng(seed), max(1, round(SHARE * len(counts)))
        draws = [random.permutation(len(counts))[:size] for _ in range(DRAWS)]
        shares = np.array([counts[draw].sum(axis=0) for draw in draws]) / counts.sum(axis=0)
        misfits = np.where(shares < 1, np.abs(shares - SHARE), np.inf).max(axis=1)  # every class must be left to learn
        if np.isfinite(misfits.min()):
            words = f"{size:,} of {text.counted(len(counts), noun)}, left out of the fit"
            return np.isin(groups, draws[misfits.argmin()]), words
    raise RequestError("The labelled area is too small to leave a part of it out for scoring. Give more tiles.")
