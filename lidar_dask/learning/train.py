"""Training: a job samples the labelled tiles, and trees are then fitted to the samples, in this process."""

import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import text
from ..compute import cuml_search
from ..errors import ClusterError, RequestError
from ..jobs.submit import NOT_FOR_JOBS, Client, Paths, listed, refuse_options, start
from ..models.forest import Forest
from ..models.from_treelite import forest_of
from ..planning.plan import Plan, make_plan
from ..reporting.records import name_of
from ..reporting.report import MOST_SHOWN, Report
from ..spec.purposes import LEARNERS, NOT_FOR_TRAIN, Sampling
from ..spec.settings import Settings, given_options
from ..spec.url import local_file
from . import fit
from .classes import parse_classes
from .description import NEVER_INPUTS
from .model import Model, check_writable, save_model
from .samples import Samples, description_of, gather, scored

FEWEST_SAMPLES = 100
NO_FIELDS = ("none",)
CUML_FOREST = {"n_estimators": 100, "max_depth": 14, "n_streams": 1}  # one stream makes it reproducible
BELOW_ALL = np.float32(-1e30)  # cuML takes no NaN
RunJob = Callable[[Callable[[], Plan]], Report]  # makes the plan, and runs it to its end


class Draw(NamedTuple):
    """Which samples are wanted, as the user gave it."""

    classes: Any
    per_class: int | None  # over all tiles
    seed: int


def sample(
    paths: Paths,
    *,
    classes: Any = None,
    per_class: int | None = None,
    seed: int = 0,
    folder: str | os.PathLike[str] = ".",
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Samples:
    """Labelled points with their features, for fitting a classifier of your own. The options are those of `train`.

    Workers hand their samples over in a temporary folder within `folder`, which they must all see.
    """
    refuse_options(options, NOT_FOR_JOBS | dict.fromkeys(NOT_FOR_TRAIN, "`submit` or `classify`"))
    return draw_samples(
        paths, given_options(options, config), Draw(classes, per_class, seed), folder, partial(_run, client)
    )


def train(
    paths: Paths,
    model: str | os.PathLike[str],
    *,
    classes: Any = None,
    per_class: int | None = None,
    seed: int = 0,
    learner: str = LEARNERS[0],
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Fits a model to labelled tiles, saves it as the file `model`, and returns it.

    `classes` is as "2,5=3+4+5,6" or {2: [2], 5: [3, 4, 5], 6: [6]}. The options are those of `lidar-dask train`.
    """
    path = checked_request(model, learner, given_options(options, config))
    options |= {"classes": classes, "per_class": per_class, "seed": seed}
    samples = sample(paths, folder=os.path.dirname(path), client=client, config=config, **options)
    return fit_model(samples, path, seed, learner)


def _run(client: Client | None, planner: Callable[[], Plan]) -> Report:
    job = start(planner(), client)
    try:
        report = job.wait()
    except KeyboardInterrupt:
        job.cancel()  # its folder is about to go
        job.wait()
        raise
    if failed := [f"{os.path.basename(tile['input'])}: {tile['error']}" for tile in report.failed]:
        warnings.warn(f"{text.counted(len(failed), 'tile')} gave no samples. {text.some(failed)}", stacklevel=4)
    for note in _notes(report)[:MOST_SHOWN]:
        warnings.warn(text.printable(note), stacklevel=4)
    return report


def _notes(report: Report) -> list[str]:
    """The caller never sees the report, and a note such as "metres are assumed" may explain a poor model."""
    noted = defaultdict(list)
    for tile in report.tiles:
        for note in tile["notes"]:
            noted[note].append(name_of(tile))
    return [*report.to_dict()["notes"], *(f"Note on {text.tiles(names)}: {note}" for note, names in noted.items())]


def checked_request(model: str | os.PathLike[str], learner: str, given: Mapping[str, Any]) -> str:
    """The model's path. Whatever would go wrong only after the sampling is refused here."""
    if learner not in LEARNERS:
        raise RequestError(f"learner cannot be {learner!r}: choose from {', '.join(LEARNERS)}.")
    if learner == "cuml":
        cuml_search.require_cuml("learner", "learner needs no GPU")
    check_writable(path := local_file(model, "A model"), given.get("overwrite", False))
    return path


def draw_samples(
    paths: Paths, given: Mapping[str, Any], draw: Draw, folder: str | os.PathLike[str], run: RunJob
) -> Samples:
    """`given` has options that are checked already."""
    chosen = None if draw.classes is None else parse_classes(draw.classes)
    per_class = fit.SAMPLES_PER_CLASS if draw.per_class is None else draw.per_class
    for name, value, least in (("seed", draw.seed, 0), ("per_class", per_class, FEWEST_SAMPLES)):
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value < 2**31:
            raise RequestError(f"{name} cannot be {value!r}: give a whole number from {least} to {2**31 - 1}.")
    settings = _sampling_settings(given, int(draw.seed))
    try:
        scratch = tempfile.TemporaryDirectory(prefix="lidar-dask-samples-", dir=folder, ignore_cleanup_errors=True)
    except OSError as error:
        raise RequestError(f"{folder} cannot hold the samples: {error.strerror}. Choose another folder.") from None
    with scratch as output:
        report = run(partial(_plan, paths, replace(settings, output=output), int(per_class)))
        if reason := report.to_dict()["stopped"]:
            raise ClusterError(f"The sampling stopped, so there is no model: {reason}")
        return gather(report, settings, chosen)


def _sampling_settings(given: Mapping[str, Any], seed: int) -> Settings:
    own = {name: value for name, value in given.items() if name not in NOT_FOR_TRAIN}
    defaults = given_options(fit.DEFAULT_INPUTS, None)
    if "k" in own or "radius" in own:
        defaults = {"features": defaults["features"]}
    fields = own.pop("fields", fit.DEFAULT_FIELDS)
    if barred := [name for name in fields if name in NEVER_INPUTS]:
        raise RequestError(f"A model that read {barred[0]} would be of no use on other tiles. Leave it out of fields.")
    purpose = Sampling(() if fields == NO_FIELDS else fields, seed)
    settings = Settings(**defaults | own, ground="auto", format="parquet", purpose=purpose)
    settings.recipe()
    return settings


def _plan(paths: Paths, settings: Settings, per_class: int) -> Plan:
    """Each tile gives an equal share, so the samples are about as many however many the tiles are."""
    assert isinstance(settings.purpose, Sampling)
    plan = make_plan(listed(paths), settings)
    share = -(-per_class // sum(not tile.context for tile in plan.tiles))
    plan.settings = replace(settings, purpose=replace(settings.purpose, per_class=share))
    for tile in plan.tiles:
        tile.estimate *= min(share, tile.points)  # it was for one sample of each class
    plan.inspect_outputs()
    return plan


def fit_model(samples: Samples, path: str, seed: int, learner: str) -> Model:
    """It fits twice: without the samples that are held out, for its scores, and then with them."""
    table, description = samples.table, description_of(samples)
    trial = _fit(table[~table["held_out"]], samples.inputs, seed, learner)
    description = scored(description, trial, table[table["held_out"]])
    return save_model(path, description, _fit(table, samples.inputs, seed, learner))


def _fit(rows: pd.DataFrame, names: list[str], seed: int, learner: str) -> Forest:
    inputs, labels = rows[names].to_numpy(np.float32), rows["label"].to_numpy(np.int32)
    if learner == "cuml":
        from cuml.ensemble import RandomForestClassifier

        estimator = RandomForestClassifier(random_state=seed, **CUML_FOREST)
        forest = forest_of(estimator.fit(np.where(np.isnan(inputs), BELOW_ALL, inputs), labels))
        return replace(forest, missing_left=np.ones_like(forest.missing_left))  # where BELOW_ALL went
    return forest_of(fit.fit(inputs, names, labels, rows["weight"].to_numpy(), seed))
