"""What a job will do, from names and headers alone. A request that cannot work is refused here."""

import os
import secrets
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np

from .. import text
from ..compute import cuml_search
from ..errors import RequestError
from ..formats.fields import Fields
from ..formats.provenance import Provenance
from ..parts.stored import stored_bytes
from ..spec.settings import Settings
from ..spec.url import absolute, is_url
from ..storage import pacing, store_for
from ..storage.excerpts import Excerpt, load_excerpts
from ..tiles.footprints import hull
from .columns import check_field_names, job_fields, table_notes
from .inputs import Inputs, identity
from .outputs import inspect_output, read_other_outputs
from .tile import PlannedTile, describe

HUGE_TILES_AT_ONCE = 4  # their parts lie in the output folder until they are joined


@dataclass
class Plan:
    settings: Settings
    folder: str
    tiles: list[PlannedTile]
    free_bytes: float
    fields: Fields = field(default_factory=list)
    needed_bytes: int = 0
    part_bytes: int = 0  # of those, what the parts of huge tiles take for a while
    notes: list[str] = field(default_factory=list)  # on the job as a whole
    other_outputs: dict[str, Provenance] = field(default_factory=dict)  # in the folder, of tiles outside the job
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    input_notes: list[str] = field(default_factory=list)
    excerpts: dict[str, Excerpt] = field(default_factory=dict)  # of remote tiles, if the folder's are out of date

    @property
    def has_remote_tiles(self) -> bool:
        return any(tile.is_remote for tile in self.tiles)

    @property
    def subfolders(self) -> list[str]:
        """Those that get outputs."""
        return sorted({tile.subfolder for tile in self.tiles if tile.output} - {""})

    def inspect_outputs(self) -> None:
        """Finds the outputs that may be kept and the space needed for the rest, or refuses."""
        settings, own = self.settings, [tile for tile in self.tiles if tile.output]
        found = pacing.parallel(lambda tile: inspect_output(tile, settings), own, settings, is_url(self.folder))
        if conflicts := [conflict for conflict, _ in found if conflict]:
            more = f" So do {len(conflicts) - 1:,} more outputs." if len(conflicts) > 1 else ""
            raise RequestError(
                f"{conflicts[0]}, and stands in the way.{more} Add --overwrite to replace, or choose another folder."
            )
        huge = sorted(tile.points for tile in own if tile.is_huge and not tile.existing and not tile.error)
        self.part_bytes = stored_bytes(sum(huge[-HUGE_TILES_AT_ONCE:]), len(settings.recipe().columns))
        self.needed_bytes = sum(needed for _, needed in found) + self.part_bytes
        self._inspect_other_outputs()

    def _inspect_other_outputs(self) -> None:
        settings, self.notes = self.settings, list(self.input_notes)
        if not settings.halo and settings.format != "parquet":
            return
        own = {tile.output for tile in self.tiles if tile.output and not tile.error}
        self.other_outputs, unread = read_other_outputs(self.folder, own, settings)
        if unread:
            self.notes.append(
                f"{text.some(unread)} in the output folder cannot be read, so it is not checked against this job."
            )
        if settings.format == "parquet":
            self.fields = job_fields(self.tiles, self.other_outputs, settings)
            self.notes += table_notes(self.tiles, self.other_outputs, settings, self.fields)

    def needs_locating(self, tile: PlannedTile) -> bool:
        """Not if it can have no neighbours, there is no output to compare it with, and it stays whole."""
        known = bool(tile.previous or self.other_outputs)
        return tile.existing is not None or tile.is_huge or (self.settings.halo and (len(self.tiles) > 1 or known))

    def check_space(self) -> None:
        if self.needed_bytes > self.free_bytes:
            parts = f" Parts take {text.size(self.part_bytes)} of it; a larger --part-size keeps huge files whole."
            raise RequestError(
                f"The outputs need about {text.size(self.needed_bytes)}, and {self.folder} has "
                f"{text.size(self.free_bytes)} free. Free some space, choose another folder, ask for fewer "
                f"features, or use --precision compact.{parts if self.part_bytes else ''}"
            )


def make_plan(paths: Iterable[str | os.PathLike[str]], settings: Settings) -> Plan:
    recipe, folder = settings.recipe(), absolute(settings.output)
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
    with pacing.limited(settings.request_rate):
        inputs = Inputs(folder, settings.recursive)
        inputs.add(paths, context=False)
        inputs.add(settings.context, context=True)
        tiles, notes = inputs.tiles, inputs.notes()
    if not tiles or tiles[0].context:
        raise RequestError("No tiles are given. Name LAS or LAZ files, folders or patterns.")
    free = store_for(folder).free_bytes(folder)
    excerpts = _describe(tiles, settings, folder)
    _check_bounds(tiles)
    tiles = [tile for tile in tiles if settings.halo or not tile.outside]
    _check_names([tile for tile in tiles if tile.output], inputs.by_identity)
    check_field_names(settings, {name for tile in tiles for name in tile.field_names})
    plan = Plan(settings, folder, tiles, free, input_notes=notes, excerpts=excerpts)
    plan.inspect_outputs()
    return plan


def _describe(tiles: list[PlannedTile], settings: Settings, folder: str) -> dict[str, Excerpt]:
    """Returns the excerpts to keep in the folder, or nothing if it has them all."""
    remote = any(tile.is_remote for tile in tiles)
    stored = load_excerpts(folder) if remote else {}
    excerpts = dict(stored)
    pacing.parallel(lambda tile: describe(tile, settings, folder, excerpts), tiles, settings, remote)
    return {} if excerpts == stored else excerpts


def _check_bounds(tiles: list[PlannedTile]) -> None:
    if all(tile.context for tile in tiles):
        boxes = [[value / t.crs.unit[0] for value in t.claimed_box] for t in tiles if t.outside and t.claimed_box]
        extent = ",".join(f"{value:.12g}" for value in hull(np.array(boxes))) if boxes else "nothing"
        raise RequestError(
            f"No tile touches the bounds. By their headers the tiles cover {extent}. Give x0,y0,x1,y1 in their CRS."
        )


def _check_names(tiles: list[PlannedTile], inputs: Container[Hashable]) -> None:
    owners: dict[str | None, PlannedTile] = {}
    for tile in tiles:
        other = owners.setdefault(tile.output, tile)
        if other is not tile:
            raise RequestError(
                f"{other.path} and {tile.path} would both become {tile.output}. Rename one, use two folders, or "
                "give the folder above both, with --recursive."
            )
        if tile.output and identity(tile.output) in inputs:
            raise RequestError(
                f"The output {tile.output} is one of the inputs, which never change. Choose another folder with -o."
            )
