"""Trains the built-in model, and a trial model for each fold, and scores each site by a model that has not seen it."""

import argparse
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidar_dask import classify_points
from lidar_dask.bench.scoring.ground import GROUND, Scene, cells_off
from lidar_dask.learning.classes import parse_classes
from lidar_dask.learning.description import Description
from lidar_dask.learning.model import save_model
from lidar_dask.learning.network.fit import Schedule, fit_network
from lidar_dask.learning.network.module import Module
from lidar_dask.learning.network.scans import Scan, allowed_classes
from lidar_dask.learning.network.train import network_in
from lidar_dask.learning.pace import Pace
from training.examples import BUILT_ON, FACTORY, MADE_UP, REAL, Example, make_examples, weights
from training.scores import HEADINGS, scores
from training.sites import CLASSES, FOLDS, SITES, TOWN


class Round(NamedTuple):
    copies: dict[str, int]  # of each kind of scan
    shares: dict[str, float]  # of the patches that are drawn
    schedule: Schedule


FIRST = Round(
    {REAL: 14, BUILT_ON: 10, MADE_UP: 560}, {REAL: 0.4, BUILT_ON: 0.15, MADE_UP: 0.45}, Schedule(2000, 112, 1e-2)
)
# It is short enough for a CPU. Without it, the middle of a wide roof is at times taken for ground.
SECOND = Round(
    {REAL: 3, BUILT_ON: 2, MADE_UP: 80, FACTORY: 24},
    {REAL: 0.4, BUILT_ON: 0.12, MADE_UP: 0.38, FACTORY: 0.1},
    Schedule(500, 8, 6e-4),
)
STORED_CLASSES = parse_classes("1,2,5=3+4+5,6")
OTHER_ODDS = 1.5  # by which class 1 must beat the others, since a hole in a hedge or a roof is the worse error
SPARSE = 2  # points per square metre, to which the towns are also thinned


def path_of(folder: Path, fold: int | None) -> Path:
    return folder / ("builtin.model" if fold is None else f"without-fold-{fold}.model")


def fit(examples: list[Example], round: Round, fold: int | None, folder: Path, before: Path | None) -> None:
    """`before` is the folder of the round before, if there was one."""
    module, patches, path = Module(len(CLASSES)), [example.patch for example in examples], path_of(folder, fold)
    if before:
        module = Module.of(network_in(str(path_of(before, fold))), list(range(len(CLASSES))))
        module.biases[-1].data[0] += math.log(OTHER_ODDS)
    drawn, pace = weights(examples, fold, round.shares), Pace(print, f"Fitting {path}")
    fit_network(module, patches, drawn, allowed_classes(CLASSES), round.schedule, 0, pace)
    module.biases[-1].data[0] -= math.log(OTHER_ODDS)
    save_model(str(path), Description.of_network(STORED_CLASSES), module.rounded())


def score_rows(scans: Mapping[str, Scan], folder: Path) -> Iterator[list[str]]:
    yield ["Site", "Points/m²", *HEADINGS, "Cells off", "The same for the ground filter"]
    for site in SITES:
        versions = {site.name: (whole := scans[site.name])}
        if site.weight == TOWN and whole.density > SPARSE:
            versions[f"{site.name}, thinned"] = whole.thinned(SPARSE / whole.density, np.random.default_rng(0))
            versions[f"{site.name}, no return numbers"] = whole.without_returns()
        for name, scan in versions.items():
            fields = {"return_number": scan.return_number, "number_of_returns": scan.number_of_returns}
            given = classify_points(scan.xyz, path_of(folder, site.fold), fields, noise=True)["classification"]
            grounds = [classes == GROUND for classes in (given, classify_points(scan.xyz)["classification"])]
            off = cells_off(Scene(scan.xyz, scan.classes, **fields), grounds)
            figures = ("" if np.isnan(figure) else f"{figure:.2f}" for figure in (*scores(scan.classes, given), *off))
            yield [name, f"{scan.density:.2g}", *figures]


def main() -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="together they hold a folder of tiles for each site")
    parser.add_argument("-o", "--output", required=True, type=Path, help="models that are here already are kept")
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu", help="for the training")
    parser.add_argument("--first", action="store_true", help="run the first round, which the second begins from")
    given = parser.parse_args()
    scans = {site.name: site.read(given.folders) for site in SITES}
    round, folder = (FIRST, given.output / "first") if given.first else (SECOND, given.output)
    folder.mkdir(parents=True, exist_ok=True)
    if folds := [fold for fold in (None, *range(FOLDS)) if not path_of(folder, fold).exists()]:
        print("Making the examples.")
        examples = make_examples(scans, given.device, round.copies)
        for fold in folds:
            fit(examples, round, fold, folder, None if given.first else folder / "first")
    for row in score_rows(scans, folder):
        print(*row, sep="\t")


if __name__ == "__main__":
    main()
