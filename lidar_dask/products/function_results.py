"""Checks what a user's function has returned, and puts it in the form that is written."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ..compute.interchange import adopted, is_cupy
from ..engines.base import Array, Session
from ..formats.header import Header
from ..formats.records import standard_fields
from ..spec.recipe import MAX_NAME_BYTES
from ..tiles.output import Answer, FunctionError, NewValues

CLASSES = "classification"
NAME = re.compile(rf"[A-Za-z][A-Za-z0-9_]{{0,{MAX_NAME_BYTES - 1}}}")
WIDENED = {"bool": np.uint8, "float16": np.float32}  # LAS has no such types
KINDS = "a dict of arrays with a value for each point, a table such as a pandas DataFrame, or None"


def answer_of(session: Session, result: Any, header: Header, given: int, own: int) -> Answer:
    """The function was given so many points, of which the first are the tile's own."""
    if result is None:
        return None
    if isinstance(result, Mapping):
        return _new_values(session, result, header, given, own)
    return _table(result)


def _table(result: Any) -> pa.Table:
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(result, pandas.DataFrame):
            return pa.Table.from_pandas(result.reset_index(drop=not any(result.index.names)), preserve_index=False)
        if hasattr(result, "columns") and hasattr(result, "to_arrow"):  # cuDF and Polars
            return result.to_arrow()
        if isinstance(result, pa.Table | pa.RecordBatch):
            return pa.table(result)
    except (pa.ArrowException, ValueError) as error:
        raise FunctionError(f"The function's table cannot be stored: {error}. Give each column one type.") from None
    raise FunctionError(f"The function returned a {type(result).__name__}. Return {KINDS}.")


def _new_values(session: Session, result: Mapping[Any, Any], header: Header, given: int, own: int) -> NewValues:
    if not result:
        raise FunctionError(f"The function returned an empty dict. Return {KINDS}.")
    _check_names(list(result), header)
    arrays = {name: _array(session, name, values, given, own) for name, values in result.items()}
    classes = _classes(arrays.pop(CLASSES), header) if CLASSES in arrays else None
    values, at = session.xp.empty((own, sum(array.itemsize for array in arrays.values())), np.uint8), 0
    for array in arrays.values():
        values[:, at : at + array.itemsize] = session.xp.ascontiguousarray(array).view(np.uint8).reshape(own, -1)
        at += array.itemsize
    session.wait()  # the arrays may be another library's, which frees them on a stream that knows nothing of ours
    return NewValues({name: array.dtype.name for name, array in arrays.items()}, values, classes)


def _check_names(names: list[Any], header: Header) -> None:
    taken = set(standard_fields(header))
    for name in names:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise FunctionError(
                f"The function's result {name!r} cannot be a dimension's name. Give up to {MAX_NAME_BYTES} letters, "
                "digits and underscores, beginning with a letter."
            )
        if name != CLASSES and name.lower() in taken:
            raise FunctionError(
                f"The function's result {name} has the name of a standard field, or of another result. Rename it. "
                f"Of the standard fields, only {CLASSES} can be replaced."
            )
        taken.add(name.lower())


def _array(session: Session, name: str, values: Any, given: int, own: int) -> Array:
    """The own points' values, on the engine."""
    if np.ma.is_masked(values):
        raise FunctionError(f"The function's result {name} has masked values. Fill them, for instance with NaN.")
    try:
        if hasattr(values, "detach"):  # PyTorch shares no tensor that has a gradient, and NumPy has no bfloat16
            values = values.detach().float() if str(values.dtype).endswith("bfloat16") else values.detach()
        array = adopted(values, "cpu" if session.xp is np else "gpu")
        array = array if is_cupy(array) else np.asarray(array)
    except (TypeError, ValueError, BufferError) as error:
        raise FunctionError(f"The function's result {name} is not an array of numbers: {error}") from None
    if array.shape != (given,):
        raise FunctionError(
            f"The function's result {name} has the shape {array.shape}, and the tile has {given:,} points with its "
            "halo. Give one value for each point of tile.xyz, or return a table."
        )
    if array.dtype.kind not in "biuf" or array.itemsize > np.float64().itemsize:
        raise FunctionError(
            f"The function's result {name} has the type {array.dtype}, which LAS cannot hold. Give integers, floats "
            "or booleans, or return a table."
        )
    return session.upload(array[:own].astype(WIDENED.get(array.dtype.name, array.dtype.name), copy=False))


def _classes(array: Array, header: Header) -> Array:
    most = standard_fields(header)[CLASSES].mask
    if array.dtype.kind == "f":
        raise FunctionError(f"The function's {CLASSES} has the type {array.dtype}. Give whole numbers.")
    if (low := int(array.min())) < 0 or (high := int(array.max())) > most:
        raise FunctionError(
            f"The function gave the class {low if low < 0 else high}, and point format {header.point_format} holds "
            f"0 to {most}. Return the classes under another name."
        )
    return array.astype(np.uint8)
