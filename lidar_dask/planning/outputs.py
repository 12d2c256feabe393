"""What already lies under an output's name, and whether a job may keep it, must refuse, or will replace it."""

import os
import time
from dataclasses import fields
from typing import Any, NamedTuple

from ..errors import RequestError, TileError, TransferError
from ..formats.provenance import Existing, Provenance
from ..formats.source import read_outline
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
    """Also notes in the tile what its present output was made from."""
    assert tile.output is not None
    settings, tile.existing, tile.previous = product.settings, None, None
    status = store_for(tile.output).stat(tile.output)
    if tile.error or status is None:
        return Finding(None, 0 if tile.error else product.estimate(tile))
    if not status.readable:
        raise RequestError(
            f"{tile.output} exists, and is not a file that can be read. Move it, or choose another folder."
        )
    existing, edited = _read_output(tile.output, product)
    made, conflict = existing.provenance, None
    tile.previous, changed = made, changed_settings(made.settings, product, tile.format) if made else []
    if changed == ["buffered"] and settings.buffered:
        changed = []  # a note asks for this very run, so it only makes the output out of date
    if made is None and not existing.stump:
        conflict = f"{tile.output} was not made by this version of lidar-dask"
    elif changed:
        conflict = f"{tile.output} was made with other settings ({', '.join(changed)})"
    elif edited:
        conflict = f"{tile.output} was edited after lidar-dask made it"
    elif existing.whole and (settings.resume or not settings.overwrite):
        tile.existing = made
        return Finding(None, 0)
    return Finding(None if settings.overwrite else conflict, max(0, product.estimate(tile) - status.size))


def read_other_outputs(folder: str, planned: set[str], product: Product) -> tuple[dict[str, Provenance], list[str]]:
    """By path, the provenance of the folder's outputs that are not `planned`; and the files that cannot be read."""
    store, settings = store_for(folder), product.settings
    listed = store.find(folder, product.suffixes) if is_url(folder) or store.stat(folder) else []
    names = list(map(os.path.basename, listed))
    names += store.walk(folder, product.suffixes, lambda subfolder: True) if settings.recursive else []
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
            return existing, existing.provenance is not None and not existing.whole and _is_sound(path)
        except TransferError as error:
            raise RequestError(f"{path} cannot be read. {error}") from None
        except OSError as error:
            if not pauses:
                raise RequestError(
                    f"{path} cannot be read: {error.strerror}. Check the disk, and run the same command again."
                ) from None
            time.sleep(pauses.pop(0))


def _is_sound(path: str) -> bool:
    try:
        read_outline(path)
    except TransferError:
        raise
    except TileError:
        return False
    return True
