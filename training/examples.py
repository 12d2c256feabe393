"""What the built-in model learns from: varied copies of the real sites, the same with made-up buildings, and towns."""

import multiprocessing
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

from lidar_dask.compute.network import input_executor
from lidar_dask.learning.network.patches import SIDE, Patch, patches_of
from lidar_dask.learning.network.scans import Scan, allowed_classes, on_hills, varied
from lidar_dask.machine import host
from training.refining import refine_made_up, refine_real
from training.sites import CLASSES, SITES, Site
from training.towns import build_on, make_factory, make_town, make_wilderness

KINDS = REAL, BUILT_ON, MADE_UP, FACTORY = "real", "built on", "made up", "factory"
DENSITIES = 0.3, 70  # of the towns, in pulses per square metre
FACTORY_DENSITIES = 0.5, 15
TOWN_PULSES, TOWN_SIDES = 400_000, (2 * SIDE, 4 * SIDE)
WILD_EVERY = 5  # one made-up scene in so many has no buildings
FLATTEST, STEEPEST, WILD_HILL_METRES = 0.3, 1.3, (10, 50)  # half the copies of a wild site get lower plants, on hills

_scans: dict[str, tuple[Scan, float]] = {}  # with their densities. The processes that vary them inherit this


class Order(NamedTuple):
    kind: str
    site: Site | None
    seed: int


class Example(NamedTuple):
    order: Order
    patch: Patch


def make_examples(scans: Mapping[str, Scan], device: str, copies: Mapping[str, int]) -> list[Example]:
    """`copies` says how many scans of each kind: of each site, times its weight if they are REAL; or else in all."""
    _scans.update({name: (scan, scan.density) for name, scan in scans.items()})
    make_town(0, SIDE, 1)  # compiles the scanner once for all processes
    orders, threads = list(_orders(copies)), host.cores()
    allowed = allowed_classes(CLASSES)
    with TemporaryDirectory() as folder, ProcessPoolExecutor(threads, multiprocessing.get_context("fork")) as processes:
        processes.submit(int).result()  # they all start now, before this process has threads or a CUDA context
        executor = input_executor(device, threads)
        place = torch.device("cuda" if device == "gpu" else "cpu")

        def examples(order: Order) -> list[Example]:
            path = processes.submit(_save_scan, order, folder).result()  # a pipe would keep this process's GIL busy
            patches = patches_of(executor, pickle.loads(path.read_bytes()), allowed, place)
            path.unlink()
            return [Example(order, (refine_real if order.site else refine_made_up)(patch)) for patch in patches]

        with ThreadPoolExecutor(threads) as pool:
            return [example for some in pool.map(examples, orders) for example in some]


def weights(examples: list[Example], fold: int | None, shares: Mapping[str, float]) -> np.ndarray:
    """How often each is drawn. A site of this fold never is, with or without made-up buildings."""
    areas = defaultdict[tuple[str, str], float](float)
    groups = [(order.kind, order.site.name if order.site else "") for order, _ in examples]
    for group, (_, patch) in zip(groups, examples, strict=True):
        areas[group] += patch.area
    drawn = np.array(
        [
            patch.area / areas[group] * _weight(order, fold)
            for group, (order, patch) in zip(groups, examples, strict=True)
        ]
    )
    for kind, share in shares.items():
        is_kind = np.array([order.kind == kind for order, _ in examples])
        drawn[is_kind] *= share / drawn[is_kind].sum()
    return drawn


def _weight(order: Order, fold: int | None) -> int:
    if order.site is not None and fold is not None and order.site.fold == fold:
        return 0
    return order.site.weight if order.site and order.kind == REAL else 1


def _orders(copies: Mapping[str, int]) -> Iterator[Order]:
    for number, site in enumerate(site for site in SITES if site.fold is not None):
        for kind, count in ((REAL, copies[REAL] * site.weight), (BUILT_ON, copies[BUILT_ON])):
            yield from (Order(kind, site, 1000 * number + copy) for copy in range(count))
    yield from (Order(kind, None, seed) for kind in (MADE_UP, FACTORY) for seed in range(copies.get(kind, 0)))


def _save_scan(order: Order, folder: str) -> Path:
    path = Path(folder, f"{order.kind} {order.seed}")
    path.write_bytes(pickle.dumps(_scan(order)))
    return path


def _scan(order: Order) -> Scan:
    random = np.random.default_rng([order.seed, KINDS.index(order.kind)])
    if order.kind == FACTORY:
        density = np.exp(random.uniform(*np.log(FACTORY_DENSITIES)))
        return varied(make_factory(order.seed, 3 * SIDE, float(density)), 0, random)
    if order.site is None:
        density = np.exp(random.uniform(*np.log(DENSITIES)))
        side = np.clip(np.sqrt(TOWN_PULSES / density), *TOWN_SIDES)
        make = make_wilderness if order.seed % WILD_EVERY == 0 else make_town
        return varied(make(order.seed, float(side), float(density)), 0, random)  # which is then not thinned
    scan, density = _scans[order.site.name]
    if order.kind == BUILT_ON:
        scan = build_on(scan, order.seed)
    elif order.site.is_wild and order.seed % 2:
        flattened = replace(scan, xyz=scan.xyz * [1, 1, random.uniform(FLATTEST, 1)])
        scan = on_hills(flattened, random.uniform(0, STEEPEST), random.uniform(*WILD_HILL_METRES))
    return varied(scan, density, random)
