"""The bytes that a network reads, against their definition."""

import numpy as np
import pytest

from lidar_dask import compute_features
from lidar_dask.compute.network import input_executor, network_inputs
from lidar_dask.models.network_inputs import FEATURES, KS

from ..clouds import street
from ..models.networks import reference_inputs


@pytest.mark.slow
@pytest.mark.parametrize("corner", [(700_000.004, 6_600_000, 50), (-14.5, -9.001, 0)])
def test_inputs_follow_their_definition(device, corner):
    xyz = street(1500)[0] / 100 + corner
    number, total = np.random.default_rng(0).integers(0, 4, (2, len(xyz)))
    inputs, cells = network_inputs(input_executor(device), xyz, number, total)
    columns = compute_features(xyz, features=FEATURES, k=KS, ground="auto", device=device)
    expected_inputs, expected_cells = reference_inputs(columns, xyz, number, total)
    assert np.array_equal(inputs, expected_inputs) and np.array_equal(cells, expected_cells)
    assert (inputs[:, 0] == 0).any() and len(np.unique(inputs[:, 0])) > 100

    only_returns, _ = network_inputs(input_executor(device), xyz, None, None)
    assert (only_returns[:, 28:30] == 128).all() and np.array_equal(only_returns[:, :28], inputs[:, :28])
