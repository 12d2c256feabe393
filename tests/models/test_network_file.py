"""A network in a model file: round trips, and the ways in which one can be wrong."""

import numpy as np
import pytest

from lidar_dask import Model
from lidar_dask.errors import RequestError
from lidar_dask.learning.classes import parse_classes
from lidar_dask.models.file import CHECKSUM_BYTES, HEADER, pack_model, read_header, unpack_model
from lidar_dask.spec.classes import sure_labels

from .networks import random_network, saved
from .test_file import DATA, mended, with_header


def test_round_trip(tmp_path):
    model = saved(tmp_path / "a.model", random_network(), "1,2,5=1+3+4+5,6")
    data = model.path.read_bytes()
    description, network = unpack_model(data, "a.model")
    assert read_header(data[: HEADER.size], len(data), "a.model").version == 3 and len(data) < 500_000
    for read, written in zip(network.layers, random_network().layers, strict=True):
        assert all(map(np.array_equal, read, written))
    assert pack_model(description, network) == data
    assert model.classes == {1: [1], 2: [2], 5: [1, 3, 4, 5], 6: [6]} and model.scores is None


def test_partial_labels_are_for_networks_only():
    assert sure_labels(parse_classes("1,5=1+3", partial=True)) == [[], [3]]
    for words, partial in (("1,5=1+3", False), ("1,1=3", True)):
        with pytest.raises(RequestError, match="listed twice"):
            parse_classes(words, partial)


@pytest.mark.parametrize("change", [{"classes": 1}, {"classes": 33}, {"inputs": 31}, {"trees": 1}, {"version": 2}])
def test_a_wrong_header_is_refused_without_the_rest(change):
    data = with_header(pack_model({}, random_network()), **change)
    with pytest.raises(RequestError, match=r"^a\.model is a damaged model"):
        read_header(data[: HEADER.size], len(data), "a.model")


def test_wrong_arrays_are_refused():
    data = pack_model({}, random_network())
    last = -CHECKSUM_BYTES - 4
    for wrong, cause in (
        (data[:-1], "header calls for"),
        (with_header(DATA, version=3), "header calls for"),
        (data[:999] + bytes([data[999] ^ 1]) + data[1000:], "checksum"),
        (mended(data[:last] + bytes(4) + data[last + 4 :]), "weights are absurd"),
    ):
        with pytest.raises(RequestError, match=cause):
            unpack_model(wrong, "a.model")


@pytest.mark.parametrize(
    "change",
    [
        {"fields": []},
        {"inputs": ["z"]},
        {"recipe": {"features": ["planarity"], "k": [10], "radius": []}},
        {"density": 0},
    ],
)
def test_a_wrong_description_is_refused(tmp_path, change):
    path = saved(tmp_path / "a.model", random_network()).path
    description, network = unpack_model(path.read_bytes(), "a.model")
    path.write_bytes(pack_model(description | change, network))
    with pytest.raises(RequestError, match="damaged model"):
        Model.load(path)
