"""Files that name tiles: `@list.txt`, and virtual point clouds."""

import codecs
import json
import os
import posixpath
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urljoin

from ..errors import RequestError, TileError
from ..spec.url import Url, is_url, path_or_url, scheme_of
from . import store_for

MOST_BYTES = 1 << 30
COMMENT, QUOTES = "#", "\"'"


class Entry(NamedTuple):
    path: str
    where: str  # the list and the place in it, for messages


def read_list(path: str) -> list[Entry]:
    """A path or a URL on each line."""
    entries = []
    for number, line in enumerate(_text_of(path).splitlines(), 1):
        line = line.replace("\ufeff", "").strip()  # lists that were joined have several marks
        if len(line) > 1 and line[0] == line[-1] and line[0] in QUOTES:
            line = line[1:-1]
        if line and not line.startswith(COMMENT):
            entries.append(Entry(_resolved(line, path), f"{path}, line {number}"))
    if not entries:
        raise RequestError(f"{path} is empty. Write a path or a URL on each line.")
    return entries


def read_vpc(path: str) -> list[Entry]:
    """A STAC ItemCollection, as QGIS, PDAL wrench and lasR write it."""
    text = _text_of(path)
    try:
        hrefs = list(_hrefs(json.loads(text)["features"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "it is not JSON of that shape"
        raise RequestError(
            f"{path} is not a virtual point cloud: {cause}. Each of its features must name a file in assets.data.href."
        ) from None
    if not hrefs:
        raise RequestError(f"{path} names no tiles. Build it again with some.")
    return [Entry(_resolved(href, path), f"{path}, feature {number}") for number, href in enumerate(hrefs, 1)]


def _hrefs(features: list[dict]) -> Iterator[str]:
    for feature in features:
        assets = feature["assets"]
        (asset,) = assets.values() if len(assets) == 1 else [assets["data"]]
        yield asset["href"].strip()


def _text_of(path: str) -> str:
    try:
        if is_url(path):
            with store_for(path).open(path) as remote:
                raw = remote.read(0, MOST_BYTES)
        else:
            with open(path, "rb") as file:  # it may be a pipe
                raw = file.read(MOST_BYTES)
    except TileError as error:
        raise RequestError(f"{path} cannot be read. {error}") from None
    except OSError as error:
        raise RequestError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16", "replace") if utf16 else raw.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise RequestError(f"{path} is not text. Save a list as UTF-8, and name a tile without @.")
    if text.lstrip().startswith("<"):
        raise RequestError(
            f"{path} is an HTML or XML page, not a list. Open it in a browser, and save the list itself."
        )
    return text


def _resolved(entry: str, list_path: str) -> str:
    """A relative entry is looked for beside the list, and then in the current folder, as `find` writes it."""
    if is_url(entry):
        return path_or_url(entry)
    if scheme_of(list_path) == "s3":
        return "s3://" + posixpath.normpath(posixpath.join(posixpath.dirname(list_path[5:]), entry.lstrip("/")))
    if is_url(list_path):
        return path_or_url(urljoin(list_path.full if isinstance(list_path, Url) else list_path, entry))
    entry = path_or_url(entry)
    spellings = dict.fromkeys([entry, entry.replace("\\", "/")])
    places = [os.path.join(folder, own) for folder in (os.path.dirname(list_path), "") for own in spellings]
    return next(filter(os.path.lexists, places), places[0])
