"""A trained model, as its user holds it. docs/formats.md describes the file."""

import os
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import text
from ..compute.network import network_step
from ..errors import OutputError, RequestError, TileError
from ..formats.provenance import PARQUET_MAGIC
from ..models.builtin import builtin_revision, model_path
from ..models.file import HEADER, damaged_model, pack_model, read_header, unpack_model
from ..models.forest import Forest
from ..models.network import Network
from ..models.reading import read_model_file
from ..reporting.scores import Scores
from ..spec.classifying import Classifying
from ..spec.recipe import Recipe
from ..spec.url import local_file
from ..storage import store_for
from .description import Description

MOST_SHOWN = 10
LONGEST_CAUSE = 300  # characters: a cause may quote the file
POINT_CLOUD_STARTS = (b"LASF", PARQUET_MAGIC)


class Model:
    """Trees or a network, with the recipe of the inputs. `train` and `Samples.wrap` make one, and `load` reads one."""

    def __init__(self, path: str, digest: str, description: Description, is_network: bool = False) -> None:
        """`path` is absolute, or the name of a built-in model's revision."""
        self._path, self._digest, self._description, self._is_network = path, digest, description, is_network

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """From a file, or "builtin". It runs no code from the file, and refuses one that is damaged."""
        name = builtin_revision(path._path if isinstance(path, Model) else path) or local_file(path, "A model")
        path = model_path(name)
        read_header(*_start_of(path), path)
        data, digest = read_model_file(path)
        stored, learnt = unpack_model(data, path)
        try:
            return cls(name, digest, Description.of(stored, learnt), isinstance(learnt, Network))
        except ValueError as error:
            raise damaged_model(path, textwrap.shorten(str(error), LONGEST_CAUSE)) from None

    @property
    def path(self) -> Path:
        return Path(self)

    @property
    def classes(self) -> dict[int, list[int]]:
        """Each class that it gives, with the labels that it learnt it from."""
        return {own.code: list(own.members) for own in self._description.classes}

    @property
    def inputs(self) -> list[str]:
        return list(self._description.inputs)

    @property
    def scores(self) -> dict[str, Any] | None:
        """On points that it did not learn from: `iou` by class, `mean_iou`, `accuracy` and `confusion`."""
        scores = self._scores()
        return scores.to_dict() if scores else None

    @property
    def importance(self) -> dict[str, float]:
        """Each input's share of what is lost when it is shuffled, the largest first."""
        return dict(self._description.importance or {})

    def _scores(self) -> Scores | None:
        own = self._description
        return None if own.confusion is None else Scores(own.classes, np.reshape(own.confusion, (len(own.classes), -1)))

    def __fspath__(self) -> str:
        return model_path(self._path)

    def __str__(self) -> str:
        own = self._description
        lines = [f"Classes: {', '.join(map(str, own.classes))}. It has {text.counted(len(own.inputs), 'input')}."]
        if scores := self._scores():
            lines += [f"Scored on {own.scored_on}:", *scores.lines()]
        if most := list(self.importance.items())[:MOST_SHOWN]:
            lines += ["The inputs that matter most:", *(f"  {share:4.0%}  {name}" for name, share in most)]
        return "\n".join(map(text.printable, lines))

    def __repr__(self) -> str:
        return f"<Model {text.printable(self.path.name)}: classes {', '.join(map(str, self.classes))}>"


def current_model(given: object, path: str) -> Model:
    """The model at `path`. If that came from a `Model`, the file must still be the one that it was loaded from."""
    model = Model.load(given if isinstance(given, os.PathLike) else path)
    if isinstance(given, Model) and given._digest != model._digest:
        raise RequestError(
            f"{path} has been replaced since this Model was loaded from it. "
            "Load it again with Model.load, or give each model a file of its own."
        )
    return model


def name_in_jobs(model: Model) -> str:
    """By which workers find it: its absolute path, or its revision if it is built in."""
    return model._path


def classifying_with(model: Model, written: tuple[str, ...]) -> tuple[Recipe, Classifying]:
    """What a job has to compute for it, and what it then does."""
    about = model._description
    classifying = Classifying(
        about.classes, model._digest, about.inputs, about.fields, about.density, written, about.learnt_on_another_filter
    )
    if model._is_network:
        classifying = replace(classifying, fields=(), network=network_step(model._path, model._digest))
    return about.computing(), classifying


def check_writable(path: str, overwrite: bool) -> None:
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path)):
        raise RequestError(f"{path} cannot be a model's file. Name a file in a folder that exists.")
    if os.path.exists(path) and _start_of(path)[0].startswith(POINT_CLOUD_STARTS):
        raise RequestError(f"{path} is a point cloud, which a model never replaces. Give the model a name of its own.")
    if os.path.lexists(path) and not overwrite:
        raise RequestError(f"{path} exists. Add --overwrite to replace it, or choose another name.")
    if not os.access(os.path.dirname(path), os.W_OK | os.X_OK):
        raise RequestError(f"{path} cannot be written. Change its folder's permissions, or choose another folder.")


def _start_of(path: str) -> tuple[bytes, int]:
    """As many bytes as a model's header has, and the file's size."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise RequestError(f"{path} is not a regular file, so it cannot be a model. Name a model's file.")
    try:
        with store_for(path).open(path) as file:
            return file.read(0, HEADER.size), file.size
    except TileError as error:
        raise RequestError(f"The model {path} cannot be read. {error}") from None
    except OSError as error:
        raise RequestError(f"The model {path} cannot be read: {error.strerror}. Check the path.") from None


def save_model(path: str, description: Description, learnt: Forest | Network) -> Model:
    """What could not be loaded is not written, so it replaces no sound model."""
    try:
        Description.of(description.stored(), learnt)
    except ValueError as error:
        raise RequestError(f"The model cannot be saved as {path}. {error} Check the samples' table.") from None
    try:
        with store_for(path).create(path) as file:
            file.write(0, [pack_model(description.stored(), learnt)])
    except OutputError as error:
        raise RequestError(f"{path} cannot be written. {error}") from None
    return Model.load(path)
