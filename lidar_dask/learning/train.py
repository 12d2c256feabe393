"""Training: a job samples the labelled tiles, and its last step fits a model to the samples, in this process."""

import os
import shutil
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import text
from ..compute import cuml_search
from ..errors import ClusterError, RequestError
from ..jobs.job import AttachedJob
from ..jobs.submit import NOT_FOR_JOBS, Client, Paths, listed, refuse_options, start
from ..models.builtin import NAME as BUILTIN_NAME
from ..models.forest import Forest
from ..models.libraries import require_learner
from ..planning.plan import make_plan
from ..planning.product import About, Ending, Product
from ..products.samples import Sampling
from ..reporting.progress import Phase
from ..reporting.records import name_of
from ..reporting.report import MOST_SHOWN, Report
from ..spec.classes import LEARNERS, NOT_FOR_TRAIN, Class
from ..spec.settings import Settings, given_options
from ..spec.url import local_file
from ..storage import store_for
from ..storage.store import Life
from . import fit
from .classes import parse_classes
from .description import NEVER_INPUTS
from .model import Model, check_writable, name_in_jobs, save_model
from .network.train import NetworkTraining, check_count, network_in
from .pace import Pace
from .samples import Samples, description_of, gather, scored

FEWEST_SAMPLES = 100
FOR_TREES = ("features", "k", "radius", "fields")
NO_FIELDS = ("none",)
SCRATCH_PREFIX = ".lidar-dask-samples-"


class Draw(NamedTuple):
    """Which samples are wanted, and how a network is fitted to them, as the user gave it."""

    classes: Any
    per_class: int | None  # over all tiles
    seed: int
    start: str | os.PathLike[str] | None = None
    steps: int | None = None


@dataclass(frozen=True, kw_only=True)
class Training(Sampling):
    """Its last step returns the samples and, if it is given a path for one, a model."""

    classes: tuple[Class, ...] | None
    model: str | None
    learner: str

    def about(self) -> About:
        return super().about()._replace(model=self.model)

    def finish(self, ending: Ending) -> tuple[Samples, Model | None]:
        """It fits twice: without the samples that are held out, for its scores, and then with them."""
        samples = gather(ending.outputs, self, self.classes)
        if self.model is None:
            return samples, None
        table, count = samples.table, text.counted(len(samples.table), "sample")
        pace = Pace(
            ending.announce, f"Fitting a trial model, to score it on some of the {count}", ending.stop_if_cancelled
        )
        trial = _fit(table[~table["held_out"]], samples.inputs, self.seed, self.learner, pace)
        description = scored(description_of(samples), trial, table[table["held_out"]])
        pace = Pace(ending.announce, f"Fitting the model to all {count}", ending.stop_if_cancelled)
        forest = _fit(table, samples.inputs, self.seed, self.learner, pace)
        ending.announce(f"Saving the model as {self.model}")
        return samples, save_model(self.model, description, forest)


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
    with training(_given(options, config), Draw(classes, per_class, seed), folder) as product:
        return _run(paths, product, client)[0]


def train(
    paths: Paths,
    model: str | os.PathLike[str],
    *,
    classes: Any = None,
    per_class: int | None = None,
    seed: int = 0,
    learner: str = LEARNERS[0],
    from_model: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Fits a model to labelled tiles, saves it as the file `model`, and returns it.

    `classes` is as "2,5=3+4+5,6" or {2: [2], 5: [3, 4, 5], 6: [6]}. The options are those of `lidar-dask train`,
    whose `--from` is `from_model`.
    """
    given = _given(options, config)
    path = checked_request(model, learner, given)
    draw = Draw(classes, per_class, seed, from_model, steps)
    with training(given, draw, os.path.dirname(path), path, learner) as product:
        return _run(paths, product, client)[1]


def _given(options: Mapping[str, Any], config: str | os.PathLike[str] | None) -> dict[str, Any]:
    refuse_options(options, NOT_FOR_JOBS | dict.fromkeys(NOT_FOR_TRAIN, "`submit` or `classify`"))
    return given_options(options, config)


def _run(paths: Paths, product: Product, client: Client | None) -> Any:
    """Returns what the job's last step did."""
    job = start(make_plan(listed(paths), product), client)
    assert isinstance(job, AttachedJob)
    try:
        report = job.wait()
    except KeyboardInterrupt:
        job.cancel()  # its folder is about to go
        job.wait()
        raise
    if failed := [f"{os.path.basename(tile['input'])}: {tile['error']}" for tile in report.failed]:
        warnings.warn(f"{text.counted(len(failed), 'tile')} gave no samples. {text.some(failed)}", stacklevel=3)
    for note in _notes(report)[:MOST_SHOWN]:
        warnings.warn(text.printable(note), stacklevel=3)
    if (reason := report.to_dict()["stopped"]) and job.progress()["state"] == Phase.STOPPED:
        raise ClusterError(f"The job stopped, so there is no model: {reason}")
    return job.driver.last_step.result()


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
    require_learner(learner)
    if isinstance(model, str) and BUILTIN_NAME.fullmatch(model):
        raise RequestError(
            f"{model} names a built-in model, so `classify` would not read a file of that name. "
            f"Choose another name, or write ./{model} in both commands."
        )
    check_writable(path := local_file(model, "A model"), given.get("overwrite", False))
    return path


@contextmanager
def training(
    given: Mapping[str, Any], draw: Draw, folder: str | os.PathLike[str], model: str | None = None, learner: str = ""
) -> Iterator[Product]:
    """The product, with a temporary folder within `folder`. `given` has options that are checked already."""
    _check_number("seed", draw.seed, 0)
    settings, product = _for_network(given, draw) if learner == "network" else _for_trees(given, draw, learner)
    _remove_abandoned_samples(folder)
    try:
        scratch = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder, ignore_cleanup_errors=True)
    except OSError as error:
        raise RequestError(f"{folder} cannot hold the samples: {error.strerror}. Choose another folder.") from None
    with scratch as output:
        yield product(replace(settings, output=output), seed=int(draw.seed), model=model)


def _check_number(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value < 2**31:
        raise RequestError(f"{name} cannot be {value!r}: give a whole number from {least} to {2**31 - 1}.")


def _for_trees(given: Mapping[str, Any], draw: Draw, learner: str) -> tuple[Settings, Callable[..., Product]]:
    if draw.start is not None or draw.steps is not None:
        raise RequestError("--from and --steps are for a network. Give --learner network, or leave them out.")
    classes = None if draw.classes is None else parse_classes(draw.classes)
    per_class = fit.SAMPLES_PER_CLASS if draw.per_class is None else draw.per_class
    _check_number("per_class", per_class, FEWEST_SAMPLES)
    settings, fields = _model_inputs(given)
    return settings, partial(Training, fields=fields, per_class=int(per_class), classes=classes, learner=learner)


def _for_network(given: Mapping[str, Any], draw: Draw) -> tuple[Settings, Callable[..., Product]]:
    if named := [name for name in FOR_TREES if name in given] + ["per_class"] * (draw.per_class is not None):
        raise RequestError(f"A network has its own inputs and samples. Leave out `{named[0]}`.")
    classes = None if draw.classes is None else parse_classes(draw.classes, partial=True)
    check_count(classes or ())
    if draw.steps is not None:
        _check_number("steps", draw.steps, 1)
    start = None if draw.start is None else name_in_jobs(Model.load(draw.start))
    if start is not None:
        network_in(start)
    settings = Settings(**{name: value for name, value in given.items() if name not in NOT_FOR_TRAIN})
    return settings, partial(NetworkTraining, classes=classes, start=start, steps=draw.steps)


def _model_inputs(given: Mapping[str, Any]) -> tuple[Settings, tuple[str, ...]]:
    """Settings that compute the model's features, and the fields that it reads."""
    options = {name: value for name, value in given.items() if name not in NOT_FOR_TRAIN}
    defaults = given_options(fit.DEFAULT_INPUTS, None)
    if "k" in options or "radius" in options:
        defaults = {"features": defaults["features"]}
    fields = options.pop("fields", fit.DEFAULT_FIELDS)
    if barred := [name for name in fields if name in NEVER_INPUTS]:
        raise RequestError(
            f"A model that read {barred[0]} would be of no use on other tiles. Leave it out of `fields`."
        )
    settings = Settings(**defaults | options, ground="auto")
    settings.recipe()
    return settings, () if fields == NO_FIELDS else fields


def _remove_abandoned_samples(folder: str | os.PathLike[str]) -> None:
    """A job that was killed leaves its folder behind, with a claim that nobody holds any more."""
    for scratch in map(str, Path(folder).glob(f"{SCRATCH_PREFIX}*")):
        store = store_for(scratch)
        if {store.probe_claim(scratch, job) for job in store.claimants(scratch)} == {Life.GONE}:
            shutil.rmtree(scratch, ignore_errors=True)


def _fit(rows: pd.DataFrame, names: list[str], seed: int, learner: str, pace: Pace) -> Forest:
    inputs, labels = rows[names].to_numpy(np.float32), rows["label"].to_numpy(np.int32)
    return fit.fit_forest(learner, inputs, names, labels, rows["weight"].to_numpy(), seed, pace)
