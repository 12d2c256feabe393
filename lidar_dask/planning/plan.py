"""What a job will do, from names and headers alone. A request that cannot work is refused here."""

import math
import os
import secrets
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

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
from .headers import describe
from .inputs import Inputs, identity
from .outputs import inspect_output, read_other_outputs
from .product import Product
from .tile import PlannedTile

HUGE_TILES_AT_ONCE = 4  # their parts lie in the output folder until they are joined


@dataclass
class Plan:
    product: Product
    folder: str
    tiles: list[PlannedTile]
    free_bytes: float
    fields: Fields = field(default_factory=list)  # that all the folder's outputs share
    needed_bytes: int = 0
    part_bytes: int = 0  # of those, what the parts of huge tiles take for a while
    notes: list[str] = field(default_factory=list)  # on the job as a whole
    other_outputs: dict[str, Provenance] = field(default_factory=dict)  # in the folder, of tiles outside the job
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    input_notes: list[str] = field(default_factory=list)
    excerpts: dict[str, Excerpt] = field(default_factory=dict)  # of remote tiles, if the folder's are out of date

    @property
    def settings(self) -> Settings:
        return self.product.settings

    @property
    def has_remote_tiles(self) -> bool:
        return any(tile.is_remote for tile in self.tiles)

    @cached_property
    def tiles_in_scratch(self) -> float:
        """About how many remote tiles the scratch limit has room for."""
        sizes = [tile.size for tile in self.tiles if tile.is_remote]
        return self.settings.scratch_limit / max(sum(sizes) / len(sizes), 1) if sizes else math.inf

    @property
    def subfolders(self) -> list[str]:
        """Those that get outputs."""
        files = (path for tile in self.tiles if tile.output for path in self.product.files_of(tile.output, tile.name))
        return sorted({os.path.dirname(path[len(self.folder) :]).strip("/") for path in files} - {""})

    def inspect_outputs(self) -> None:
        """Finds the outputs that may be kept and the space needed for the rest, or refuses."""
        product, tiles = self.product, [tile for tile in self.tiles if tile.output]
        found = pacing.parallel(lambda tile: inspect_output(tile, product), tiles, self.settings, is_url(self.folder))
        if conflicts := [conflict for conflict, _ in found if conflict]:
            more = f" So do {len(conflicts) - 1:,} more outputs." if len(conflicts) > 1 else ""
            hints = (f" {hint}" for tile in tiles if tile.previous and (hint := product.how_to_resume(tile.previous)))
            raise RequestError(
                f"{conflicts[0]}, and stands in the way.{more}{next(hints, '')} "
                "Add --overwrite to replace, or choose another folder."
            )
        huge = sorted(tile.points for tile in tiles if tile.is_huge and not tile.existing and not tile.error)
        self.part_bytes = stored_bytes(sum(huge[-HUGE_TILES_AT_ONCE:]), len(product.columns))
        self.needed_bytes = sum(needed for _, needed in found) + self.part_bytes
        self._inspect_other_outputs()

    def _inspect_other_outputs(self) -> None:
        self.notes = list(self.input_notes)
        if not self.product.reads_other_outputs:
            return
        planned = {tile.output for tile in self.tiles if tile.output and not tile.error}
        self.other_outputs, unread = read_other_outputs(self.folder, planned, self.product)
        if unread:
            self.notes.append(
                f"{text.some(unread)} in the output folder cannot be read, so it is not checked against this job."
            )
        self.fields, notes = self.product.inspect_folder(self.tiles, self.other_outputs)
        self.notes += notes

    def needs_locating(self, tile: PlannedTile) -> bool:
        """A tile is located if it has an output to compare with, or may have neighbours."""
        known = bool(tile.previous or self.other_outputs)
        return tile.existing is not None or (self.settings.halo and (len(self.tiles) > 1 or known))

    def check_space(self) -> None:
        if self.needed_bytes > self.free_bytes:
            parts = f" Parts take {text.size(self.part_bytes)} of it; a larger --part-size keeps huge files whole."
            raise RequestError(
                f"The outputs need about {text.size(self.needed_bytes)}, and {self.folder} has "
                f"{text.size(self.free_bytes)} free. Free some space, choose another folder, ask for fewer "
                f"features, or use --precision compact.{parts if self.part_bytes else ''}"
            )


def make_plan(paths: Iterable[str | os.PathLike[str]], product: Product) -> Plan:
    settings, folder = product.settings, absolute(product.settings.output)
    if settings.search == "cuml" and settings.cluster is None:
        cuml_search.require_cuml()
    if settings.context and not settings.halo:
        raise RequestError("Context tiles serve as neighbours, which --no-halo forbids. Leave one of the two out.")
    if settings.buffered and not settings.halo:
        raise RequestError(
            "--buffered takes halos from the neighbours, which --no-halo forbids. Leave one of the two out."
        )
    with pacing.limited(settings.request_rate):
        inputs = Inputs(folder, settings.recursive)
        inputs.add(paths, context=False)
        inputs.add(settings.context, context=True)
        tiles, notes = inputs.tiles, inputs.notes()
    if not tiles or tiles[0].context:
        raise RequestError("No tiles are given. Name LAS or LAZ files, folders or patterns.")
    free = store_for(folder).free_bytes(folder)
    excerpts = _describe(tiles, product, folder)
    _check_bounds(tiles)
    tiles = [tile for tile in tiles if settings.halo or not tile.outside]
    _check_names([tile for tile in tiles if tile.output], inputs.by_identity)
    plan = Plan(product.for_tiles(tiles), folder, tiles, free, input_notes=notes, excerpts=excerpts)
    plan.inspect_outputs()
    return plan


def _describe(tiles: list[PlannedTile], product: Product, folder: str) -> dict[str, Excerpt]:
    """Returns the excerpts to keep in the folder, or nothing if it has them all."""
    remote = any(tile.is_remote for tile in tiles)
    stored = load_excerpts(folder) if remote else {}
    excerpts = dict(stored)
    pacing.parallel(lambda tile: describe(tile, product, folder, excerpts), tiles, product.settings, remote)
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
