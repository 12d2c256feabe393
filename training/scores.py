"""Scores classes against a site's labels, which may be partial."""

import numpy as np

from lidar_dask.learning.network.scans import allowed_classes
from training.sites import CLASSES
from training.towns.labels import BUILDING, GROUND, NOT_GROUND, OTHER, OTHER_OR_PLANT, VEGETATION

SCORED = GROUND, VEGETATION, BUILDING
HEADINGS = "Ground", "Vegetation", "Buildings", "Other found", "Called building"


def scores(labels: np.ndarray, given: np.ndarray) -> list[float]:
    """Percentages under HEADINGS, and NaN for a class that the labels lack.

    The first three are IoU. Points labelled as other things are not scored in those, nor is a partial label
    held against a class that it allows.
    """
    allowed = allowed_classes(CLASSES)[labels]
    is_scored, found = np.isin(labels, (*SCORED, OTHER_OR_PLANT, NOT_GROUND)), list[float]()
    for code in SCORED:
        is_true, is_given = labels == code, given == code
        is_wrong = is_given & is_scored & ~allowed[:, [each.code for each in CLASSES].index(code)]
        found.append((is_true & is_given).sum() / (is_true | is_wrong).sum() if is_true.any() else np.nan)
    others = given[labels == OTHER]
    found += [(others == OTHER).mean() if len(others) else np.nan, (given == BUILDING).mean()]
    return [100 * float(share) for share in found]
