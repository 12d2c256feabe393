"""The built-in model as it ships."""

import hashlib

import numpy as np
import pytest

from lidar_dask import Model, classify_points
from lidar_dask.models.builtin import LATEST

DIGESTS = {1: "e6731f995516be423af32f5c8a2651c60b3ea9808197c4c255bf44a9fcd149b1"}


@pytest.mark.parametrize("revision", range(1, LATEST + 1))
def test_a_revision_never_changes(revision):
    data = Model.load(f"builtin-{revision}").path.read_bytes()
    assert hashlib.sha256(data).hexdigest() == DIGESTS[revision] and len(data) < 2_000_000


@pytest.mark.slow
def test_a_wide_roof_a_tree_a_car_and_noise():
    """The roof is wider than the network can see, and there are no return numbers."""
    random = np.random.default_rng(0)
    x, y = (np.indices((400, 300)).reshape(2, -1) + random.uniform(0, 0.6, (2, 120_000))) / 2
    z, classes = random.normal(0, 0.02, len(x)), np.full(len(x), 2)
    roof, car = (abs(x - 80) < 60) & (abs(y - 75) < 50), (abs(x - 160) < 2.2) & (abs(y - 40) < 0.9)
    crown = np.sqrt(np.maximum(25 - (x - 175) ** 2 - (y - 100) ** 2, 0)) * (random.random(len(x)) < 0.8)
    z[roof], classes[roof] = z[roof] + 8 - 0.04 * abs(y[roof] - 75), 6
    z[car], classes[car] = z[car] + np.where(abs(x[car] - 160) < 1.2, 1.5, 0.9), 1
    z[crown > 0], classes[crown > 0] = (9 + crown * random.uniform(-0.5, 1, len(x)))[crown > 0], 5
    z[[3000, 5000]], classes[[3000, 5000]] = (-10, 150), (7, 18)
    given = classify_points(np.column_stack([x, y, z]).round(2), "builtin", device="cpu")["classification"]
    found = {code: (given[classes == code] == code).mean() for code in (1, 2, 5, 6, 7, 18)}
    assert found.pop(1) > 0.7 and min(found.values()) > 0.99
