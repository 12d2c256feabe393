"""Which classes a model learns: those that the user lists, or else the common ones."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import RequestError
from ..spec.classes import CLASS_CODES, UNCLASSIFIED, Class
from ..spec.recipe import NOISE_CLASSES

COMMON_SHARE = 0.005  # of all points
FEWEST_POINTS = 20  # of a class, to learn it and to score it
ONE_CLASS = re.compile(r"([0-9]{1,3})(?:=([0-9]{1,3}(?:\+[0-9]{1,3})*))?")


def parse_classes(given: Any, partial: bool = False) -> tuple[Class, ...]:
    """From "2,5=3+4+5,6", a list such as [2, "5=3+4+5", 6], or a mapping such as {2: [2], 5: [3, 4, 5]}.

    With `partial`, a label may be a member of several classes, as in "1=1,5=1+3+4+5".
    """
    if isinstance(given, Mapping):
        given = [f"{code}={'+'.join(map(str, np.ravel(members)))}" for code, members in given.items()]
    words = given if isinstance(given, str) else ",".join(map(str, given if isinstance(given, Iterable) else [given]))
    classes = []
    for item in re.split(r"[,;\s]+", re.sub(r"\s*([=+])\s*", r"\1", words).strip(",; ")):
        if not (match := ONE_CLASS.fullmatch(item)):
            raise RequestError(f"classes cannot be {words!r}. Write them as 2,6, and merge some as 5=3+4+5.")
        members = {int(member) for member in (match[2] or match[1]).split("+")}
        classes.append(Class(int(match[1]), tuple(sorted(members))))
    return checked(classes, partial)


def checked(classes: list[Class], partial: bool = False) -> tuple[Class, ...]:
    """In the order of their codes."""
    codes, members = [own.code for own in classes], [member for own in classes for member in own.members]
    if len(classes) < 2:
        raise RequestError("A model tells classes apart. Give two or more, such as 1,2.")
    if not all(type(code) is int and 0 <= code < CLASS_CODES for code in codes + members):
        raise RequestError(f"Classes go from 0 to {CLASS_CODES - 1}. Give other numbers.")
    unique = [codes, *(each.members for each in classes)] if partial else [codes, members]
    if twice := [code for numbers in unique for code, times in Counter(numbers).items() if times > 1]:
        raise RequestError(f"Class {twice[0]} is listed twice. List it once.")
    return tuple(sorted(classes))


def common_classes(points: np.ndarray) -> tuple[Class, ...]:
    """`points` are counts by class. Noise is left out, and so are unclassified points unless they are all the rest."""
    common = np.flatnonzero(points >= max(COMMON_SHARE * points.sum(), FEWEST_POINTS)).tolist()
    codes = [code for code in common if code > UNCLASSIFIED and code not in NOISE_CLASSES]
    if len(codes) == 1 and UNCLASSIFIED in common:
        codes.insert(0, UNCLASSIFIED)
    if len(codes) < 2:
        raise RequestError(
            f"The tiles have too few labels to learn from: {describe(points)}. "
            "Give labelled tiles, or name two or more of their classes with --classes."
        )
    return tuple(Class(code, (code,)) for code in codes)


def check_present(classes: tuple[Class, ...], points: np.ndarray) -> None:
    for own in classes:
        if points[list(own.members)].sum() < FEWEST_POINTS:
            raise RequestError(
                f"Class {own.code} has too few points to learn. The tiles have {describe(points)}. "
                "Leave it out of --classes, or add tiles that have it."
            )


def describe(points: np.ndarray) -> str:
    return ", ".join(f"{points[code]:,.0f} of class {code}" for code in np.flatnonzero(points)) or "no points"
