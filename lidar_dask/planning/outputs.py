"""What already lies under an output's name, and whether a job may keep it, must refuse, or will replace it."""

import os
import time
from dataclasses import fields
from typing import Any, NamedTuple

from ..errors import RequestError, TileError, TransferError
from ..formats.provenance import Existing, Provenance
from ..spec.settings import Settings
from ..spec.url import is_url
from ..storage import RETRY_PAUSES, pacing, store_for
from .product import Product
from .tile import PlannedTile

# An option beyond these is recorded only when it is not at its default, so that adding one changes no output.
ALWAYS_RECORDED = ("k", "radius", "features", "ignore_classes", "ignore_withheld", "precision", "search", "units")


class Finding(NamedTuple):
    conflict: str | None  # why what is there may not be replaced
    needed_bytes: int


class _File(NamedTuple):
    made: Provenance | None
    is_whole: bool
    size: int
    conflict: str | None


ABSENT = _File(None, False, 0, None)


def _option_values(settings: Settings, format: str) -> dict[str, Any]:
    """The options that can change any product's output, as JSON holds them."""
    recipe = settings.recipe()
    values = {option.name: getattr(recipe, option.name) for option in fields(recipe) if not option.kw_only}
    values |= {"format": format, "halo": settings.halo, "fields": settings.fields}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def recorded_settings(product: Product, format: str) -> dict[str, Any]:
    """The settings in an output's provenance."""
    values = _option_values(product.settings, format) | product.deciding_values()
    always, defaults = {*ALWAYS_RECORDED, "format", "halo"}, _option_values(Settings(), format)
    if product.recipe.reads_ground:
        always.add("ground_classes")
    else:
        del values["ground_classes"]
    if not product.recipe.finds_ground:
        del values["ground"]
    return {name: value for name, value in values.items() if name in always or value != defaults.get(name)}


def changed_settings(recorded: dict[str, Any], product: Product, format: str) -> list[str]:
    """The options in which a job differs from an output's provenance. One that is not recorded had its default."""
    defaults = _option_values(Settings(), format)
    before, now = defaults | recorded, defaults | recorded_settings(product, format)
    return [name for name in before | now if before.get(name) != now.get(name)]


def inspect_output(tile: PlannedTile, product: Product) -> Finding:
    """Also notes in the tile what its present output was made from. Several files are kept only if made together."""
    assert tile.output is not None
    settings, tile.existing, tile.previous = product.settings, None, None
    if tile.error:
        return Finding(None, 0)
    wanted = product.files_of(tile.output, tile.name)
    found = {path: _inspect_file(path, needless, tile.format, product) for path, needless in wanted.items()}
    if product.writes_one_file_of_several:
        found = {path: file for path, file in found.items() if file != ABSENT} or found
        tile.output = next(iter(found))
    files = list(found.values())
    tile.previous = next((file.made for file in files if file.made), None)
    conflict = next((file.conflict for file in files if file.conflict), None)
    is_whole = all(file.is_whole and file.made == tile.previous for file in files)
    if is_whole and not conflict and (settings.resume or not settings.overwrite):
        tile.existing = tile.previous
        return Finding(None, 0)
    needed = max(0, product.estimate(tile) - sum(file.size for file in files))
    return Finding(None if settings.overwrite else conflict, needed)


def _inspect_file(path: str, needless: frozenset[str], format: str, product: Product) -> _File:
    """`needless` are the settings that cannot change it."""
    if (status := store_for(path).stat(path)) is None:
        return ABSENT
    if not status.readable:
        raise RequestError(f"{path} exists, and is not a file that can be read. Move it, or choose another folder.")
    existing, edited = _read_output(path, product)
    made, conflict = existing.provenance, None
    changed = (
        [name for name in changed_settings(made.settings, product, format) if name not in needless] if made else []
    )
    is_outdated = not product.outdating_settings.isdisjoint(changed)
    changed = [name for name in changed if name not in product.outdating_settings]
    if changed == ["buffered"] and product.settings.buffered:
        changed = []  # a note asks for this very run, so it only makes the output out of date
    if made is None and not existing.stump:
        conflict = f"{path} was not made by this version of lidar-dask"
    elif changed:
        conflict = f"{path} was made with other settings ({', '.join(changed)})"
    elif edited:
        conflict = f"{path} was edited after lidar-dask made it"
    return _File(made, existing.whole and not is_outdated, status.size, conflict)


def names_in(folder: str, suffixes: tuple[str, ...], recursive: bool) -> list[str]:
    """The paths, within a folder that need not exist, of its files with these suffixes."""
    store = store_for(folder)
    listed = store.find(os.path.join(folder, ""), suffixes) if is_url(folder) or store.stat(folder) else []
    return [
        *map(os.path.basename, listed),
        *(store.walk(folder, suffixes, lambda subfolder: True) if recursive else []),
    ]


def read_other_outputs(folder: str, planned: set[str], product: Product) -> tuple[dict[str, Provenance], list[str]]:
    """By path, the provenance of the folder's outputs that are not `planned`; and the files that cannot be read."""
    folder, settings = os.path.join(folder, product.subfolder) if product.subfolder else folder, product.settings
    names = names_in(folder, product.suffixes, settings.recursive)
    paths = [path for name in names if (path := os.path.join(folder, name)) not in planned]

    def read(path: str) -> Existing | None:
        try:
            return product.read_existing(path)
        except (TileError, OSError):
            return None

    found = dict(zip(paths, pacing.parallel(read, paths, settings, is_url(folder)), strict=True))
    made = {path: existing.provenance for path, existing in found.items() if existing and existing.provenance}
    return made, [os.path.basename(path) for path, existing in found.items() if existing is None]


def _read_output(path: str, product: Product) -> tuple[Existing, bool]:
    """What is there, and whether it is ours but was edited: its size has changed, and yet it is sound."""
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            existing = product.read_existing(path)
            return existing, existing.provenance is not None and not existing.whole and product.is_sound(path)
        except TransferError as error:
            raise RequestError(f"{path} cannot be read. {error}") from None
        except OSError as error:
            if not pauses:
                raise RequestError(
                    f"{path} cannot be read: {error.strerror}. Check the disk, and run the same command again."
                ) from None
            time.sleep(pauses.pop(0))
