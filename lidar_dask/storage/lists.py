"""Files that name tiles: `@list.txt`, and virtual point clouds."""

import codecs
import io
import json
import os
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urljoin

from ..errors import RequestError, TileError
from ..spec.url import TILE_SUFFIXES, Url, file_name, is_url, path_or_url, scheme_of, shown_name
from . import store_for

MOST_BYTES = 1 << 30
VIRTUAL_SUFFIXES = (".vpc", ".vpz")
COMMENT, QUOTES = "#", "\"'"


class Entry(NamedTuple):
    path: str
    where: str  # the list and the place in it, for messages
    is_one_file: bool = False  # and so neither a folder nor a pattern


def read_list(path: str) -> list[Entry]:
    """A path or a URL on each line."""
    entries = []
    for number, line in enumerate(_text_of(path, _bytes_of(path)).splitlines(), 1):
        line = line.replace("\ufeff", "").strip()  # lists that were joined have several marks
        if len(line) > 1 and line[0] == line[-1] and line[0] in QUOTES:
            line = line[1:-1]
        if line and not line.startswith(COMMENT):
            entries.append(_entry(line, path, f"line {number}"))
    if not entries:
        raise RequestError(f"{path} is empty. Write a path or a URL on each line.")
    return entries


def read_vpc(path: str) -> list[Entry]:
    """A STAC ItemCollection, as QGIS, PDAL wrench and lasR write it. A .vpz is a ZIP archive of one."""
    raw = _bytes_of(path)
    text = _text_of(path, _unzipped(path, raw) if raw.startswith(b"PK") else raw)
    try:
        hrefs = list(_hrefs(json.loads(text)["features"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "it is not JSON of that shape"
        raise RequestError(
            f"{path} is not a virtual point cloud: {cause}. Each of its features must name a file in assets.data.href."
        ) from None
    if not hrefs:
        raise RequestError(f"{path} names no tiles. Build it again with some.")
    return [_file_entry(href, path, f"feature {number}") for number, href in enumerate(hrefs, 1)]


def is_virtual_cloud(path: str) -> bool:
    return file_name(path).lower().endswith(VIRTUAL_SUFFIXES)


def _hrefs(features: list[dict]) -> Iterator[str]:
    for feature in features:
        assets = feature["assets"]
        (asset,) = assets.values() if len(assets) == 1 else [assets["data"]]
        yield asset["href"].strip()


def _bytes_of(path: str) -> bytes:
    try:
        if is_url(path):
            with store_for(path).open(path) as remote:
                return remote.read(0, MOST_BYTES)
        with open(path, "rb") as file:  # it may be a pipe
            return file.read(MOST_BYTES)
    except TileError as error:
        raise RequestError(f"{shown_name(path)} cannot be read. {error}") from None
    except OSError as error:
        raise RequestError(f"{shown_name(path)} cannot be read: {error.strerror}. Check the path.") from None


def _unzipped(path: str, raw: bytes) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            visible = [name for name in archive.namelist() if not posixpath.basename(name).startswith(".")]
            names = [name for name in visible if name.lower().endswith(".vpc")]
            if len(names) == 1:
                with archive.open(names[0]) as file:
                    return file.read(MOST_BYTES)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError):  # the last if encrypted
        raise RequestError(f"{path} is a damaged or encrypted ZIP archive. Download or build it again.") from None
    raise RequestError(f"{path} holds {len(names)} .vpc files, and must hold one. Build it again.")


def _text_of(path: str, raw: bytes) -> str:
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16", "replace") if utf16 else raw.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise RequestError(f"{path} is not text. Save a list as UTF-8, and name a tile without @.")
    if text.lstrip().startswith("<"):
        raise RequestError(
            f"{path} is an HTML or XML page, not a list. Open it in a browser, and save the list itself."
        )
    return text


def _entry(written: str, list_path: str, place: str) -> Entry:
    where = f"{list_path}, {place}"
    try:
        return Entry(_resolved(written, list_path), where)
    except RequestError as error:
        raise RequestError(f"{where}: {error}") from None


def _file_entry(href: str, cloud_path: str, place: str) -> Entry:
    """QGIS once wrote ./ for a tile. Taken for a folder, that would drop the tile and bring in others."""
    entry = _entry(href, cloud_path, place)
    path = entry.path
    if posixpath.basename(href.partition("?")[0]) in ("", ".", "..") and not file_name(path).endswith(TILE_SUFFIXES):
        is_file = False
    elif scheme_of(path) == "s3":
        is_file = path.lower().endswith(TILE_SUFFIXES)
    else:
        is_file = is_url(path) or (os.path.lexists(path) and not os.path.isdir(path))
    if not is_file:
        raise RequestError(
            f"{entry.where}: {shown_name(href) or 'its empty href'} names no LAS or LAZ file. Each href must name "
            "exactly one. Check that it is there, or build the virtual point cloud again."
        )
    return entry._replace(is_one_file=True)


def _resolved(entry: str, list_path: str) -> str:
    """A relative entry is looked for beside the list, and then in the current folder, as `find` writes it."""
    if is_url(entry):
        return path_or_url(entry)
    if scheme_of(list_path) == "s3":
        if re.search(r"\?.*=|:.*@|://|\.la[sz][\s&]", entry):  # as a key, messages would show all of it
            raise RequestError("This looks like a broken URL. Write one whole URL on each line, with its https://.")
        return "s3://" + posixpath.normpath(posixpath.join(posixpath.dirname(list_path[5:]), entry.lstrip("/")))
    if is_url(list_path):
        if " " in entry.partition("://")[0] and "://" in entry:
            raise RequestError("There is other text before the URL. Write a URL alone on each line.")
        try:
            return path_or_url(urljoin(list_path.full if isinstance(list_path, Url) else list_path, entry))
        except RequestError:
            raise
        except ValueError:
            raise RequestError("This is not a valid URL. Check its host and port.") from None
    entry = path_or_url(entry)
    spellings = dict.fromkeys([entry, entry.replace("\\", "/")])
    places = [os.path.join(folder, own) for folder in (os.path.dirname(list_path), "") for own in spellings]
    return next(filter(os.path.lexists, places), places[0])
