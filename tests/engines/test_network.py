"""A network's layers on each engine, against plain int64 NumPy."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from threadpoolctl import threadpool_info

from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.engines.cpu.network.blas import parallel_with_blas
from lidar_dask.engines.gpu import sources
from lidar_dask.engines.network import OnMap, Window
from lidar_dask.machine.metrics import Meter
from lidar_dask.models.network import MOST_BIAS, MOST_WEIGHT, REACH, SCORE_STEPS, SHAPES, Layer, Network
from lidar_dask.spec.settings import Settings
from lidar_dask.spec.tags import IGNORED

from ..models.networks import applied, random_network, random_points, reference_scores

pytestmark = pytest.mark.slow


def on_engine(device, work):
    return Executor(Settings(device=device)).run(work, Meter(), Demand(1 << 26, 1 << 26))


def classified(device, network, inputs, cells, tags=None, queries=None, kind=np.int32):
    """Each query's choice and confidence. The points are given in centimetres from a far origin."""
    xyz = np.column_stack([cells * 100 + inputs[:, :2] % 100 - 50_000, inputs[:, 2]]).astype(kind)
    tags, queries = np.zeros(len(xyz), np.uint8) if tags is None else tags, queries or len(xyz)

    def work(session):
        layers, places = session.layers(network), OnMap(session.upload(xyz), (10.0, 10.0), (500_000.0, 500_000.0))
        codes, window = layers.encode(session.upload(inputs)), Window.around(cells[:queries])
        return session.to_host(layers.classify(codes, places, session.upload(tags), window, queries))

    return on_engine(device, work)


def check(found, scores):
    assert np.array_equal(found[:, 0], scores.argmax(axis=1))
    np.testing.assert_allclose(found[:, 1], softmax(scores / SCORE_STEPS, axis=1).max(axis=1), rtol=2e-6)


@pytest.mark.parametrize(
    ("classes", "corner", "kind"), [(32, (-13, -5), np.int32), (3, (700_003, 6_600_001), np.int64)]
)
def test_classes_are_those_of_the_reference(device, classes, corner, kind):
    network, (inputs, cells) = random_network(0, classes), random_points(1, 777, 21, corner)
    cells[:200] = cells[0]
    scores, found = reference_scores(network, inputs, cells), classified(device, network, inputs, cells, kind=kind)
    assert np.mean((scores > 0) & (scores < 255)) > 0.95 and len(set(found[:, 0])) > classes // 2
    check(found, scores)
    assert np.array_equal(found, classified("cpu", network, inputs, cells))


@pytest.mark.parametrize("architecture", [750, 700])
def test_the_instructions_of_older_cards_give_the_same(gpu, monkeypatch, architecture):
    monkeypatch.setitem(sources.NETWORK_CONSTANTS, "ARCHITECTURE", architecture)
    network, (inputs, cells) = random_network(0, 32), random_points(2, 100, 2, (3, 3))
    check(classified(gpu, network, inputs, cells), reference_scores(network, inputs, cells))


def test_ignored_and_distant_points_are_in_no_cell(device):
    network, (inputs, cells) = random_network(), random_points(3, 500, 9)
    cells[300:] = random_points(4, 200, 130, (-60, -60))[1]
    tags = np.where(np.arange(500) % 3 == 0, IGNORED, 0).astype(np.uint8)
    found, counted = classified(device, network, inputs, cells, tags, 300), tags == 0
    check(found[counted[:300]], reference_scores(network, inputs[counted], cells[counted])[:200])


def test_the_largest_sums_and_terms_are_exact(device):
    """Its outputs are the last bits of sums that float32 only just holds, or of products beyond 2⁵³."""
    rng, layers = np.random.default_rng(5), list(random_network().layers)
    biases = np.int32([MOST_BIAS, -MOST_BIAS, 0, 1] * 16)
    layers[0] = Layer(layers[0].weights, biases, np.int32([2**31 - 1, 2**31 - 1, 2**31 - 1, 1] * 16))
    inputs, cells = random_points(6, 50, 3)
    network = Network(4, tuple(layers))
    codes = on_engine(device, lambda session: session.to_host(session.layers(network).encode(session.upload(inputs))))
    assert np.array_equal(codes, applied(layers[1], applied(layers[0], inputs.astype(np.int64))))

    layers = list(random_network().layers)
    layers[1] = layers[1]._replace(biases=np.full(32, MOST_BIAS, np.int32))  # every code is 255
    weights = rng.integers(MOST_WEIGHT // 576 - 2, MOST_WEIGHT // 576 + 1, SHAPES[2]).astype(np.int8)
    largest = 255 * weights.sum(axis=(1, 2), dtype=np.int32)
    layers[2] = Layer(weights, rng.integers(50, 200, 32, np.int32) - largest, np.full(32, 2**24, np.int32))
    network, (inputs, cells) = Network(32, tuple(layers)), random_points(6, 300, 5)
    assert largest.min() > 2**24 * 0.98
    check(classified(device, network, inputs, cells), reference_scores(network, inputs, cells))


def test_of_equal_scores_the_first_wins(device):
    network, (inputs, cells) = random_network(0, 32), random_points(7, 20, 2)
    scores = np.int32([0] * 9 + [200] * 23)
    last = Layer(np.zeros(SHAPES[-1], np.int8), scores, np.full(32, 2**24, np.int32))
    found = classified(device, replace(network, layers=(*network.layers[:-1], last)), inputs, cells)
    assert found.tolist() == [[9, np.float32(1 / 23)]] * 20


def test_blas_has_one_thread_meanwhile_and_gets_its_own_back():
    def threads():
        return [library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]]

    def tile(number):
        parallel_with_blas(lambda part: meanwhile.extend(threads()), [slice(0)] * 4)

    if (before := threads()) in ([], [1]):
        pytest.skip("NumPy brought no BLAS of its own, or that has one thread")
    meanwhile = []
    with ThreadPoolExecutor(3) as tiles:
        list(tiles.map(tile, range(6)))
    assert meanwhile == [1] * 24 and threads() == before


def test_the_reach_is_as_stated():
    """With these weights every value above zero spreads as far as it can, and makes the second class win."""
    layers = [
        Layer(np.ones(shape, np.int8), np.zeros(shape.outputs, np.int32), np.full(shape.outputs, 2**24, np.int32))
        for shape in SHAPES
    ]
    layers[-1].weights[0] = 0
    network, farthest = Network(2, tuple(layers)), set()
    for axis in (0, 1):
        for source in range(8):
            cells = np.zeros((101, 2), np.int64)
            cells[:, axis] = np.arange(-50, 51) + source
            inputs = np.zeros((101, 32), np.uint8)
            inputs[50] = 1
            reached = np.flatnonzero(classified("cpu", network, inputs, cells)[:, 0]) - 50
            farthest |= {reached.min(), reached.max()}
    assert (min(farthest), max(farthest)) == (-REACH, REACH)
