"""What a job will do, from names and headers alone. A request that cannot work is refused here."""

import os
import secrets
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from .. import text
from ..compute import cuml_search
from ..errors import RequestError
from ..formats.fields import Fields
from ..formats.provenance import Provenance
from ..machine import host
from ..spec.settings import Settings
from ..storage import store_for
from .columns import check_field_names, job_fields, table_notes
from .outputs import inspect_output, read_other_outputs
from .tile import INPUT_SUFFIXES, PlannedTile, describe


@dataclass
class Plan:
    settings: Settings
    folder: str
    tiles: list[PlannedTile]
    free_bytes: int
    fields: Fields = field(default_factory=list)
    needed_bytes: int = 0
    notes: list[str] = field(default_factory=list)  # on the job as a whole
    other_outputs: dict[str, Provenance] = field(default_factory=dict)  # in the folder, of tiles outside the job
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    def inspect_outputs(self) -> None:
        """Finds the outputs that may be kept and the space needed for the rest, or refuses."""
        found = host.parallel(lambda tile: inspect_output(tile, self.settings), [t for t in self.tiles if t.output])
        if conflicts := [conflict for conflict, _ in found if conflict]:
            more = f" So do {len(conflicts) - 1:,} more outputs." if len(conflicts) > 1 else ""
            raise RequestError(
                f"{conflicts[0]}, and stands in the way.{more} Add --overwrite to replace, or choose another folder."
            )
        self.needed_bytes = sum(needed for _, needed in found)
        self._inspect_other_outputs()

    def _inspect_other_outputs(self) -> None:
        settings, self.notes = self.settings, []
        if not settings.halo and settings.format != "parquet":
            return
        own = {tile.output for tile in self.tiles if tile.output and not tile.error}
        self.other_outputs, unread = read_other_outputs(self.folder, own)
        if unread:
            self.notes.append(
                f"{text.some(unread)} in the output folder cannot be read, so it is not checked against this job."
            )
        if settings.format == "parquet":
            self.fields = job_fields(self.tiles, self.other_outputs, settings)
            self.notes += table_notes(self.tiles, self.other_outputs, settings, self.fields)

    def needs_locating(self, tile: PlannedTile) -> bool:
        """Not if it can have no neighbours, and there is no output to compare it with."""
        known = bool(tile.previous or self.other_outputs)
        return tile.existing is not None or (self.settings.halo and (len(self.tiles) > 1 or known))

    def check_space(self) -> None:
        if self.needed_bytes > self.free_bytes:
            raise RequestError(
                f"The outputs need about {text.size(self.needed_bytes)}, and {self.folder} has "
                f"{text.size(self.free_bytes)} free. Free some space, choose another folder, ask for fewer "
                "features, or use --precision compact."
            )


def make_plan(paths: Iterable[str | os.PathLike[str]], settings: Settings) -> Plan:
    recipe, folder = settings.recipe(), os.path.abspath(settings.output)
    if recipe.search == "cuml" and settings.cluster is None:
        cuml_search.require_cuml()
    if settings.context and not settings.halo:
        raise RequestError("Context tiles serve as neighbours, which --no-halo forbids. Leave one of the two out.")
    if settings.buffered and not settings.halo:
        raise RequestError(
            "--buffered takes halos from the neighbours, which --no-halo forbids. Leave one of the two out."
        )
    if settings.fields and settings.format != "parquet":
        raise RequestError("--fields is for Parquet: LAS and LAZ outputs keep every field. Add --format parquet.")
    seen: set[Hashable] = set()
    tiles = [PlannedTile(path, False) for path in _find_inputs(paths, seen)] + [
        PlannedTile(path, True) for path in _find_inputs(settings.context, seen)
    ]
    if not tiles or tiles[0].context:
        raise RequestError("No tiles are given. Name LAS or LAZ files, folders or patterns.")
    free = store_for(folder).free_bytes(folder)
    host.parallel(lambda tile: describe(tile, settings, folder), tiles)
    _check_names([tile for tile in tiles if tile.output], seen)
    check_field_names(settings, {name for tile in tiles for name in tile.field_names})
    plan = Plan(settings, folder, tiles, free)
    plan.inspect_outputs()
    return plan


def _find_inputs(patterns: Iterable[str | os.PathLike[str]], seen: set[Hashable]) -> list[str]:
    """Absolute paths. A file counts once, however often and under whatever names it is given."""
    paths = []
    for pattern in map(os.path.expanduser, patterns):
        found = store_for(pattern).find(pattern, INPUT_SUFFIXES)
        if not found:
            raise RequestError(
                f"{pattern} names no LAS or LAZ file. Check the path; folders are not searched in depth."
            )
        for path in found:
            if (identity := _identity(path)) not in seen:
                seen.add(identity)
                paths.append(path)
    return paths


def _identity(path: str) -> Hashable:
    """The same for every name of a file."""
    status = store_for(path).stat(path)
    return path if status is None else status.identity


def _check_names(tiles: list[PlannedTile], inputs: set[Hashable]) -> None:
    owners: dict[str | None, PlannedTile] = {}
    for tile in tiles:
        other = owners.setdefault(tile.output, tile)
        if other is not tile:
            raise RequestError(
                f"{other.path} and {tile.path} would both become {tile.output}. Rename one, or use two folders."
            )
        if tile.output and _identity(tile.output) in inputs:
            raise RequestError(
                f"The output {tile.output} is one of the inputs, which never change. Choose another folder with -o."
            )
