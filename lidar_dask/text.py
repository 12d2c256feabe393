"""Numbers and untrusted text, made fit to show."""

import difflib
import math
import re
from collections.abc import Iterable

MOST_NAMED = 3


def printable(text: object) -> str:
    """File names and file contents may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def without_secrets(name: object) -> str:
    """Takes the user, password and query out of a URL, even one that has spaces. A path or a pattern stays."""
    quoted = re.fullmatch(r"(['\"]?)(.*)\1", str(name), re.DOTALL)
    assert quoted is not None
    quotes, shown = quoted.groups()
    shown = re.sub(r"(://?)(?:[^?]*@)?([^?#;]*).*", r"\1\2", shown, flags=re.DOTALL)
    return quotes + re.sub(r"\?[^=]*=.*", "", shown, flags=re.DOTALL) + quotes


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def points(count: float) -> str:
    return f"{count / 1e6:,.1f} M" if count >= 1e6 else f"{count:,.0f}"


def size(count: float) -> str:
    if count == math.inf:
        return "unlimited space"
    unit, name = next((u for u in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB")) if count >= u[0]), (1e3, "kB"))
    return f"{count / unit:,.1f} {name}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def suggestion(word: str, valid: Iterable[str]) -> str:
    """A sentence to append that names what was probably meant, or nothing if no name is near."""
    names = list(valid)
    by_initials = [name for name in names if len(word) > 2 and "".join(part[:1] for part in name.split("_")) == word]
    by_part = [name for name in names if word in name.split("_")]
    near = by_initials or difflib.get_close_matches(word, by_part or names, 1, 0 if by_part else 0.65)
    return f". The nearest is {near[0]}" if near else ""


def tiles(names: list[str]) -> str:
    return some(names) if len(names) <= MOST_NAMED else f"{counted(len(names), 'tile')} ({some(names)})"


def some(names: list[str], most: int = MOST_NAMED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
