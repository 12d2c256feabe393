"""From the names that a job is given to its tiles: files, folders, patterns, URLs and lists of them."""

import glob
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import count
from urllib.parse import unquote, urlsplit

from ..errors import RequestError, TileError
from ..spec.url import TILE_SUFFIXES, Url, absolute, file_name, is_url, path_or_url, plain_key, shown_name
from ..storage import store_for
from ..storage.lists import Entry, is_virtual_cloud, read_list, read_vpc
from .tile import PlannedTile

SIGNS_OF_A_JOB = ("_log.jsonl", "_report.json")
MOST_GLANCED = 200  # subfolders, in the look for tiles that a job leaves out


class Inputs:
    """A file counts once, however often and under whatever names it is given."""

    def __init__(self, output_folder: str, recursive: bool) -> None:
        self._output_folder, self._recursive = plain_key(_real(output_folder)), recursive
        self.tiles: list[PlannedTile] = []
        self.by_identity: dict[Hashable, PlannedTile] = {}
        self._shallow: list[str] = []  # the patterns whose subfolders were not taken

    def add(self, names: Iterable[str | os.PathLike[str]], context: bool) -> None:
        for name in map(path_or_url, names):
            if name.startswith("@") and not os.path.lexists(name):
                listed = path_or_url((name.full if isinstance(name, Url) else name)[1:])
                self._add_entries(read_list(listed), listed, context)
            else:
                self._add_entries([Entry(name, "")], None, context)

    def _add_entries(self, entries: list[Entry], listed_in: str | None, context: bool) -> None:
        for entry in entries:
            if is_virtual_cloud(entry.path) and not entry.is_one_file:
                self._add_entries(read_vpc(entry.path), entry.path, context)
            else:
                self._add_pattern(entry, listed_in, context)

    def _add_pattern(self, entry: Entry, listed_in: str | None, context: bool) -> None:
        pattern = entry.path
        store = store_for(pattern)
        found = [pattern] if entry.is_one_file and is_url(pattern) else store.find(pattern, TILE_SUFFIXES)
        is_file = len(found) == 1 and file_name(found[0]) == file_name(pattern) and not os.path.isdir(pattern)
        if not is_file and self._recursive:
            if self._output_folder.startswith(
                f"{plain_key(_fixed_folder(pattern)).rstrip('/')}/"
            ):  # wildcards reach it
                found = [path for path in found if not plain_key(path).startswith(f"{self._output_folder}/")]
            found += self._below(pattern, lambda folder: True)
        elif not is_file:
            self._shallow.append(pattern)
        if not found:
            where = f"{entry.where}: " if entry.where else ""
            cure = "Add --recursive, for those in its subfolders" if self._left_out(pattern) else "Check the path"
            raise RequestError(f"{where}{shown_name(pattern)} names no LAS or LAZ file. {cure}.")
        root = _real(os.path.dirname(listed_in)) if listed_in else _fixed_folder(pattern)
        for path in found:
            mirrored = self._recursive and (listed_in or is_url(path) or not is_file or glob.has_magic(pattern))
            self._add_tile(PlannedTile(path, context, subfolder=_subfolder(path, root) if mirrored else ""))

    def _add_tile(self, tile: PlannedTile) -> None:
        other = self.by_identity.setdefault(identity(tile.path), tile)
        other.must_be_read |= tile.context
        if other is tile:
            self.tiles.append(tile)
        elif is_url(tile.path) and tile.path != other.path:
            _check_same_key(tile.path, other.path)
        elif isinstance(tile.path, Url) and isinstance(other.path, Url) and tile.path.full != other.path.full:
            _check_same_file(tile.path, other.path)

    def _below(self, pattern: str, enters: Callable[[str], bool]) -> Iterator[str]:
        """The tiles in subfolders of the folders that a pattern names, but for those in the output folder."""
        root, parts = store_for(pattern).split_pattern(pattern)
        root = _real(root)

        @cache
        def wanted(name: str) -> bool:
            folder = os.path.join(root, name)
            matches = all(map(fnmatchcase, name.split("/"), parts)) and os.path.basename(name) != "lost+found"
            return matches and plain_key(_real(folder)) != self._output_folder and enters(folder)

        if "**" not in parts:
            names = store_for(root).walk(root, TILE_SUFFIXES, wanted)
            yield from (os.path.join(root, name) for name in names if name.count("/") > len(parts))

    def _left_out(self, pattern: str) -> str | None:
        """One tile that the job would get with --recursive. The outputs of other jobs do not count."""
        glanced = count()

        def enters(folder: str) -> bool:
            signs = (store_for(folder).stat(os.path.join(folder, name)) for name in SIGNS_OF_A_JOB)
            return next(glanced) < MOST_GLANCED and not any(signs)

        with suppress(RequestError, TileError, OSError):  # a folder that the job does not need may be closed to us
            return next((path for path in self._below(pattern, enters) if identity(path) not in self.by_identity), None)
        return None

    def notes(self) -> list[str]:
        left_out = next(filter(None, map(self._left_out, self._shallow)), None)
        return [f"Tiles in subfolders are left out, such as {left_out}. To take them, add --recursive."] * bool(
            left_out
        )


def _check_same_file(one: Url, other: Url) -> None:
    """Their queries differ. Those may be two tokens for one file, or choose two files, of which one would be lost."""
    several = f"Several URLs are {one} but for their queries"
    if not file_name(one).lower().endswith(TILE_SUFFIXES):
        raise RequestError(
            f"{several}, and name no LAS or LAZ file, so their outputs cannot be told apart. Give URLs that hold "
            "the files' names, or download the files first."
        )
    try:
        is_same = store_for(one).stat(one) == store_for(other).stat(other)
    except TileError as error:
        raise RequestError(f"{several}, and one of them cannot be read. {error}") from None
    if not is_same:
        raise RequestError(
            f"{several}, and are not the same file, so their outputs cannot be told apart. Leave one out, or download "
            "the files first."
        )


def _check_same_key(one: str, other: str) -> None:
    """They differ in their slashes or dots, which makes them one object on some servers and two on others."""
    try:
        stamps = {status and status.stamp for status in map(store_for(one).stat, (one, other))}
    except TileError as error:
        raise RequestError(f"{one} cannot be told from {other}. {error}") from None
    if len(stamps) > 1:
        raise RequestError(f"{one} and {other} differ only in slashes or dots, and are not one file. Leave one out.")


def identity(path: str) -> Hashable:
    """The same for every name of a file."""
    status = None if is_url(path) else store_for(path).stat(path)
    return plain_key(path) if status is None else status.identity


def _real(folder: str) -> str:
    return absolute(folder) if is_url(folder) else os.path.realpath(folder)


def _fixed_folder(pattern: str) -> str:
    return _real(store_for(pattern).split_pattern(pattern)[0])


def _subfolder(path: str, root: str) -> str:
    """Where a tile is below the root; or else its whole path, which stays the same when other tiles are added."""
    folder = os.path.dirname(path.partition("?")[0] if path.startswith("http") else path)
    below = f"{folder}/".startswith(f"{root.rstrip('/')}/")
    rest = folder[len(root) :] if below else urlsplit(folder).path if is_url(folder) else folder
    rest = unquote(rest).replace("\0", "") if path.startswith("http") else rest
    return "/".join(part for part in rest.split("/") if part not in ("", ".", ".."))
