"""What a job will do, from names and headers alone. A request that cannot work is refused here."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .. import text
from ..compute import cuml_search
from ..errors import RequestError, TileError
from ..formats import parquet
from ..formats.crs import Identity, read_crs
from ..formats.extra_bytes import Schema
from ..formats.header import read_header
from ..formats.provenance import Neighbour, Provenance, read_existing
from ..formats.source import Outline, read_outline, reading
from ..machine import host
from ..spec.features import Needs
from ..spec.recipe import Recipe
from ..spec.settings import Settings

INPUT_SUFFIXES = (".copc.laz", ".laz", ".las")
COLUMN_BYTES = {"full": 3.3, "compact": 2.2}  # a compressed value, on real surveys
LAZ_SHARE = 0.25  # of the plain size


@dataclass
class Tile:
    path: str
    context: bool
    output: str | None = None
    format: str = ""
    points: int = 0
    estimate: int = 0  # bytes of output
    claimed: list[float] | None = None  # the header's box, in metres
    crs: Identity = field(default_factory=Identity)
    fields: parquet.Fields = field(default_factory=list)
    existing: Provenance | None = None  # of a whole output, made with these settings, that may be kept
    old_neighbours: list[Neighbour] = field(default_factory=list)  # of its present output, kept or not
    error: str | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


@dataclass
class Plan:
    settings: Settings
    folder: str
    tiles: list[Tile]
    free_bytes: int
    fields: parquet.Fields = field(default_factory=list)
    needed_bytes: int = 0
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def inspect_outputs(self) -> None:
        """Finds the outputs that may be kept and the space needed for the rest, or refuses."""
        found = host.parallel(lambda tile: _look_at_output(tile, self.settings), [t for t in self.tiles if t.output])
        if conflicts := [conflict for conflict, _ in found if conflict]:
            more = f" So do {len(conflicts) - 1:,} more outputs." if len(conflicts) > 1 else ""
            raise RequestError(
                f"{conflicts[0]}, and stands in the way.{more} Add --overwrite to replace, or choose another folder."
            )
        self.needed_bytes = sum(needed for _, needed in found)
        # A job on some of a folder's tiles keeps the columns that the others have.
        kept = [tile.existing.fields for tile in self.tiles if tile.existing]
        self.fields = parquet.union([*kept, *(tile.fields for tile in self.tiles)])

    def check_space(self) -> None:
        if self.needed_bytes > self.free_bytes:
            raise RequestError(
                f"The outputs need about {text.size(self.needed_bytes)}, and {self.folder} has "
                f"{text.size(self.free_bytes)} free. Free some space, choose another folder, ask for fewer "
                "features, or use --precision compact."
            )


def recorded_settings(settings: Settings, format: str) -> dict[str, Any]:
    """The settings that change an output, as its provenance holds them."""
    recipe = settings.recipe()
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(recipe).items()}
    if Needs.HEIGHT not in recipe.needs:
        del values["ground_classes"]
    return {**values, "format": format, "halo": settings.halo}


def make_plan(paths: Iterable[str | os.PathLike[str]], settings: Settings) -> Plan:
    recipe, folder = settings.recipe(), os.path.abspath(settings.output)
    if recipe.search == "cuml" and settings.cluster is None:
        cuml_search.require_cuml()
    if settings.context and not settings.halo:
        raise RequestError("Context tiles serve as neighbours, which --no-halo forbids. Leave one of the two out.")
    seen: set[tuple[int, int]] = set()
    tiles = [Tile(path, False) for path in _expand(paths, seen)] + [
        Tile(path, True) for path in _expand(settings.context, seen)
    ]
    if not tiles or tiles[0].context:
        raise RequestError("No tiles are given. Name LAS or LAZ files, folders or patterns.")
    free = _free_bytes(Path(folder))
    host.parallel(lambda tile: _describe(tile, settings, recipe, folder), tiles)
    _check_names([tile for tile in tiles if tile.output], seen)
    plan = Plan(settings, folder, tiles, free)
    plan.inspect_outputs()
    return plan


def _expand(patterns: Iterable[str | os.PathLike[str]], seen: set[tuple[int, int]]) -> list[str]:
    """Absolute paths. A file counts once, however often and under whatever names it is given."""
    paths = []
    for pattern in map(os.path.expanduser, patterns):
        found = []
        for match in [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True)):
            if os.path.isdir(match):
                try:
                    names = sorted(os.listdir(match))
                except OSError as error:
                    raise RequestError(f"{match} cannot be listed: {error.strerror}. Check its permissions.") from None
                found += [os.path.join(match, n) for n in names if n.lower().endswith(INPUT_SUFFIXES) and n[0] != "."]
            elif match == pattern or match.lower().endswith(INPUT_SUFFIXES):
                found.append(match)
        if not found:
            raise RequestError(
                f"{pattern} names no LAS or LAZ file. Check the path; folders are not searched in depth."
            )
        for path in found:
            if (identity := _identity(path)) not in seen:
                seen.add(identity)
                paths.append(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
    return paths


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path) if os.path.exists(path) else os.lstat(path)
    return status.st_dev, status.st_ino


def _free_bytes(folder: Path) -> int:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise RequestError(f"{nearest} is not a folder, so the outputs cannot go there. Choose another with -o.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise RequestError(f"{nearest} cannot be written. Change its permissions, or choose another folder with -o.")
    return shutil.disk_usage(nearest).free


def _describe(tile: Tile, settings: Settings, recipe: Recipe, folder: str) -> None:
    try:
        with reading(tile.path) as (read, size):  # first where it claims to be, in case the rest is cut off
            header = read_header(read, size, tail=False)
            metres = read_crs(header, settings.units).unit[0]
            tile.claimed = [value * metres for value in header.bounds]
            outline = Outline(*Outline.parts(read, size))
        header = outline.header
        tile.points, tile.crs = header.count, read_crs(header, settings.units).identity
        if tile.context:
            return
        tile.format = settings.format or ("laz" if header.compressed else "las")
        schema = Schema.of(header, recipe.columns)
        tile.output = os.path.join(folder, _output_name(tile.name, outline, tile.format))
        tile.estimate = _estimate(outline, tile.format, recipe)
        if tile.format == "parquet":
            tile.fields = parquet.field_types(header, schema)
        else:
            schema.descriptors()
    except (TileError, OSError) as error:
        tile.error = str(error) if isinstance(error, TileError) else f"It cannot be read: {error.strerror}. Try again."


def _output_name(name: str, outline: Outline, format: str) -> str:
    old = next((suffix for suffix in INPUT_SUFFIXES if name.lower().endswith(suffix)), "")
    stays_copc = format == "laz" and old == ".copc.laz" and outline.hierarchy is not None
    new = old if stays_copc else f".{format}"
    return name if new == old else name[: len(name) - len(old)] + new


def _estimate(outline: Outline, format: str, recipe: Recipe) -> int:
    header = outline.header
    plain, values = header.count * header.record_length, header.count * len(recipe.columns)
    if format == "las":
        return plain + 4 * values
    old = 2 * LAZ_SHARE * plain if format == "parquet" else header.file_size if header.compressed else LAZ_SHARE * plain
    return int(old + values * COLUMN_BYTES[recipe.precision])


def _check_names(tiles: list[Tile], inputs: set[tuple[int, int]]) -> None:
    owners: dict[str | None, Tile] = {}
    for tile in tiles:
        other = owners.setdefault(tile.output, tile)
        if other is not tile:
            raise RequestError(
                f"{other.path} and {tile.path} would both become {tile.output}. Rename one, or use two folders."
            )
        if tile.output and os.path.lexists(tile.output) and _identity(tile.output) in inputs:
            raise RequestError(
                f"The output {tile.output} is one of the inputs, which never change. Choose another folder with -o."
            )


def _look_at_output(tile: Tile, settings: Settings) -> tuple[str | None, int]:
    """Why what is there may not be replaced, if so, and the disk space that the tile will add."""
    assert tile.output is not None
    tile.existing, tile.old_neighbours = None, []
    if tile.error or not os.path.lexists(tile.output):
        return None, 0 if tile.error else tile.estimate
    if not os.path.isfile(tile.output) or not os.access(tile.output, os.R_OK):
        raise RequestError(
            f"{tile.output} exists, and is not a file that can be read. Move it, or choose another folder."
        )
    existing, wanted = read_existing(tile.output), recorded_settings(settings, tile.format)
    made, size = existing.provenance, os.path.getsize(tile.output)
    conflict, tile.old_neighbours = None, made.neighbors if made else []
    if made is None and size:
        conflict = f"{tile.output} was not made by this version of lidar-dask"
    elif made is not None and (changed := [name for name in wanted if made.settings.get(name) != wanted[name]]):
        conflict = f"{tile.output} was made with other settings ({', '.join(changed)})"
    elif made is not None and not existing.whole and _is_sound(tile.output):
        conflict = f"{tile.output} was edited after lidar-dask made it"
    elif existing.whole and (settings.resume or not settings.overwrite):
        tile.existing = made
        return None, 0
    return None if settings.overwrite else conflict, max(0, tile.estimate - size)


def _is_sound(path: str) -> bool:
    try:
        read_outline(path)
    except TileError:
        return False
    return True
