"""The kernels that run a forest, against its definition. tests/models has the libraries' models."""

from dataclasses import replace

import numpy as np
import pytest

from lidar_dask.machine.metrics import Meter
from lidar_dask.models.forest import MAX_CLASSES, MAX_INPUTS, Link

from ..models.forests import on_engine, predict, random_forest, random_rows, walk

SHAPES = [
    {},
    {"link": Link.SIGMOID, "vectors": True},
    {"inputs": MAX_INPUTS, "classes": MAX_CLASSES, "trees": 40},
]


@pytest.mark.parametrize("shape", SHAPES)
def test_follows_the_definition_and_the_engines_agree_bit_for_bit(shape, device):
    forest = random_forest(1, **shape)
    rows = random_rows(2, 150, forest.inputs)
    found = predict(forest, rows, device)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, walk(forest, rows), rtol=1e-7)
    assert np.array_equal(found, predict(forest, rows))


def test_zeros_tiny_numbers_infinities_and_every_nan_are_compared_as_floats(device):
    tiny, greatest = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max
    odd = np.float32([0, -0.0, tiny, -tiny, greatest, -greatest, np.inf, -np.inf])
    nans = np.uint32([0x7F800001, 0xFFC00000, 0xFFFFFFFF]).view(np.float32)
    rng, forest = np.random.default_rng(3), random_forest(3, trees=12)
    forest = replace(forest, threshold=rng.choice(odd, forest.nodes))
    rows = rng.choice(np.concatenate([odd, nans]), (200, forest.inputs))
    np.testing.assert_allclose(predict(forest, rows, device), walk(forest, rows), rtol=1e-7)


def test_huge_scores_give_finite_probabilities(device):
    forest = random_forest(4)
    forest, rows = replace(forest, leaves=forest.leaves * np.float32(1e28)), random_rows(4, 50, forest.inputs)
    np.testing.assert_allclose(predict(forest, rows, device).sum(axis=1), 1, rtol=1e-6)


def test_batches_change_nothing_and_share_one_upload(device):
    forest, rows, meter = random_forest(5), random_rows(5, 9000, 5), Meter()

    def work(session):
        there = session.upload(rows)
        whole, uploads = session.to_host(session.predict(forest, there)), meter.uploads
        parts = [session.predict(forest, there[a:b]) for a, b in ((0, 0), (0, 1), (1, 130), (130, 9000))]
        assert meter.uploads == uploads
        assert np.array_equal(np.concatenate([session.to_host(part) for part in parts]), whole)

    on_engine(device, work, meter)


@pytest.mark.parametrize(
    "rows", [np.zeros((3, 4), "f4"), np.zeros((3, 5)), np.zeros((5, 3), "f4").T, np.zeros(5, "f4")]
)
def test_other_rows_are_refused(rows, device):
    with pytest.raises(ValueError, match="float32 rows of 5 inputs"):
        predict(random_forest(6), rows, device)
