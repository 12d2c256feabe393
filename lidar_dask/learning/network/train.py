"""`train --learner network`: a job samples squares, and its last step fits a network to them, in this process."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ... import text
from ...compute.network import input_executor
from ...errors import RequestError
from ...models.file import unpack_model
from ...models.network import MOST_CLASSES, Network
from ...models.reading import read_model_file
from ...planning.product import About, Ending
from ...spec.classes import CLASS_CODES, UNCLASSIFIED, Class, sure_labels
from ..classes import FEWEST_POINTS, check_present, common_classes, describe
from ..description import Description
from ..holdout import hold_out
from ..model import Model, save_model
from ..pace import Pace
from ..points import classify_points
from .scans import UNLABELLED, Scan, allowed_classes, varied
from .squares import Squares, read_squares

PATCHES = 16  # in each step
# Steps and their rate: from nothing, and from a model, which must not forget what it knows.
FROM_NOTHING, FROM_A_MODEL = (2000, 1e-2), (500, 2e-3)
MOST_COPIES = 24  # of each square. The first is as it came, and the others are varied
MOST_COPIED_POINTS = 100_000_000  # before they are thinned
LONGEST_EXIT_SECONDS = 60
FEW_UNCLASSIFIED = 0.05  # of the points: about as many as cars, fences and wires make up


@dataclass(frozen=True, kw_only=True)
class NetworkTraining(Squares):
    """Its last step returns words for what it learnt from, and the model."""

    classes: tuple[Class, ...] | None
    model: str
    start: str | None  # the model that it begins from
    steps: int | None

    def about(self) -> About:
        return super().about()._replace(model=self.model)

    def finish(self, ending: Ending) -> tuple[str, Model]:
        ending.announce("Reading the samples.")
        if not (scans := read_squares(ending.outputs)):
            raise RequestError("No tile gave any points to learn from. Give labelled tiles that can be read.")
        points = np.bincount(np.concatenate([scan.classes for scan in scans]), minlength=CLASS_CODES)
        classes = self._classes(points, ending.announce)
        learnt, held_out, scored_on = _split(scans, allowed_classes(classes), self.seed)
        with _awaited_at_exit():
            network = self._fit(learnt, classes, ending)
        ending.announce("Scoring the model.")
        description = Description.of_network(classes)
        trial = save_model(os.path.join(ending.folder, "trial.model"), description, network)
        counts = sum(confusion(trial, scan, classes, self._device) for scan in held_out)
        if np.any(counts):
            description = replace(description, confusion=np.asarray(counts).tolist(), scored_on=scored_on)
        ending.announce(f"Saving the model as {self.model}")
        lines = [f"  {each}: {text.points(points[list(each.members)].sum())} points" for each in classes]
        return "\n".join(["Classes to learn:", *lines]), save_model(self.model, description, network)

    @property
    def _device(self) -> str:
        """The job's GPUs may all be on other machines."""
        return "cpu" if self.settings.device == "cpu" else "auto"

    def _classes(self, points: np.ndarray, announce: Callable[[str], None]) -> tuple[Class, ...]:
        """Those of the model that it begins from need not all be in the tiles."""
        known = Model.load(self.start).classes if self.start else {}
        if self.classes is None and known:
            classes = tuple(Class(code, tuple(members)) for code, members in known.items())
            if any(UNCLASSIFIED in each.members for each in classes):
                classes = _with_partial_unclassified(classes, points, announce)
        else:
            classes = self.classes or common_classes(points)
            check_present(tuple(each for each in classes if each.code not in known), points)
            check_count(classes)
        labels = {label for each in classes for label in each.members if points[label]}
        if len({tuple(label in each.members for each in classes) for label in labels}) < 2:
            raise RequestError(
                f"The tiles' labels tell none of the classes {', '.join(map(str, classes))} apart: they have "
                f"{describe(points)}. Give labelled tiles, or say with --classes what their labels mean."
            )
        return classes

    def _fit(self, scans: list[Scan], classes: tuple[Class, ...], ending: Ending) -> Network:
        from . import fit, module, patches  # PyTorch is an extra, and workers need not have it

        paced = partial(Pace, ending.announce, check=ending.stop_if_cancelled)
        steps, rate = FROM_A_MODEL if self.start else FROM_NOTHING
        schedule, allowed = fit.Schedule(self.steps or steps, PATCHES, rate), allowed_classes(classes)
        device, executor = fit.torch_device(self._device), input_executor(self._device)
        densities, random = [scan.density for scan in scans], np.random.default_rng(self.seed)
        area = sum(len(scan) / density for scan, density in zip(scans, densities, strict=True))
        useful = schedule.steps * PATCHES * patches.SIDE**2 / area
        copies = int(np.clip(min(useful, MOST_COPIED_POINTS / sum(map(len, scans))), 1, MOST_COPIES))
        pace = paced(f"Computing the inputs of {text.counted(copies, 'version')} of the samples")
        cut = list[patches.Patch]()
        for copy in range(copies):
            for at, (scan, density) in enumerate(zip(scans, densities, strict=True)):
                cut += patches.patches_of(executor, varied(scan, density, random) if copy else scan, allowed, device)
                pace((copy + (at + 1) / len(scans)) / copies)
        if self.start is None:
            first = module.Module(len(classes), self.seed)
        else:
            codes = list(Model.load(self.start).classes)
            outputs = [codes.index(each.code) if each.code in codes else None for each in classes]
            first = module.Module.of(network_in(self.start), outputs)
        where = "the GPU" if device.type == "cuda" else "the CPU"
        pace = paced(f"Fitting the network in {text.counted(schedule.steps, 'step')} on {where}")
        return fit.fit_network(first, cut, np.array([patch.area for patch in cut]), allowed, schedule, self.seed, pace)


@contextmanager
def _awaited_at_exit() -> Iterator[None]:
    """A process aborts if it exits while a thread is in PyTorch. A cancelled fit leaves it at the end of its step."""
    has_left = threading.Event()
    atexit.register(has_left.wait, LONGEST_EXIT_SECONDS)
    try:
        yield
    finally:
        has_left.set()
        atexit.unregister(has_left.wait)


def network_in(model: str) -> Network:
    path = os.fspath(Model.load(model))
    if not isinstance(network := unpack_model(read_model_file(path)[0], path)[1], Network):
        raise RequestError(f"{model} has trees, and a network cannot begin from those. Give a network, or builtin.")
    return network


def check_count(classes: Sequence[Class]) -> None:
    if len(classes) > MOST_CLASSES:
        raise RequestError(f"A network tells at most {MOST_CLASSES} classes apart. Merge some with --classes.")


def _with_partial_unclassified(
    classes: tuple[Class, ...], points: np.ndarray, announce: Callable[[str], None]
) -> tuple[Class, ...]:
    """Many surveys leave their trees or buildings unclassified. Learnt as a class, that label would undo theirs."""
    absent = [each for each in classes if points[list(each.members)].sum() < FEWEST_POINTS]
    if not absent or points[UNCLASSIFIED] <= FEW_UNCLASSIFIED * points.sum():
        return classes
    announce(
        f"The tiles have no labels for {' or '.join(map(str, absent))}, so their unclassified points "
        f"({points[UNCLASSIFIED] / points.sum():.0%}) may be such points too. If none are, give --classes."
    )
    return tuple(
        Class(each.code, tuple(sorted({UNCLASSIFIED, *each.members}))) if each in absent else each for each in classes
    )


def _split(scans: list[Scan], allowed: np.ndarray, seed: int) -> tuple[list[Scan], list[Scan], str]:
    """All points stay, since they are each other's surroundings. Each label goes to the fit or to the scores."""
    whole = Scan.joined(scans)
    rows = np.flatnonzero(allowed.sum(axis=1)[whole.classes])
    labels = np.unique(whole.classes[rows], return_inverse=True)[1]
    chosen, words = hold_out(np.zeros(len(rows), int), whole.xyz[rows, :2], labels, seed)
    is_held_out = np.zeros(len(whole), np.bool_)
    is_held_out[rows] = chosen
    learnt, held_out = list[Scan](), list[Scan]()
    for scan, mask in zip(scans, np.split(is_held_out, np.cumsum(list(map(len, scans)))[:-1]), strict=True):
        learnt += [] if mask.all() else [replace(scan, classes=np.where(mask, np.int16(UNLABELLED), scan.classes))]
        held_out += [replace(scan, classes=np.where(mask, scan.classes, np.int16(UNLABELLED)))] if mask.any() else []
    return learnt, held_out, words


def confusion(model: Model, scan: Scan, classes: Sequence[Class], device: str) -> np.ndarray:
    """Of the points whose label is one class for sure."""
    fields = {"return_number": scan.return_number, "number_of_returns": scan.number_of_returns}
    given = classify_points(scan.xyz, model, fields, device=device)["classification"]
    by_label = (np.bincount(given[np.isin(scan.classes, sure)], minlength=CLASS_CODES) for sure in sure_labels(classes))
    return np.array([counts[[each.code for each in classes]] for counts in by_label])
