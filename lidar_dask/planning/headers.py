"""Reads a tile's header into its plan."""

import os
from contextlib import AbstractContextManager, nullcontext

from ..errors import TileError
from ..formats.crs import Crs, read_crs
from ..formats.header import Header, read_header
from ..formats.source import Outline, excerpt_of, first_point, read_head
from ..formats.streamed import is_huge
from ..spec.settings import Settings
from ..storage import store_for
from ..storage.excerpts import Excerpt
from ..storage.store import InputFile
from ..tiles.footprints import are_near
from .product import Product
from .tile import PlannedTile

MAX_CLAIMED_METRES = 1e12


def describe(tile: PlannedTile, product: Product, folder: str, excerpts: dict[str, Excerpt]) -> None:
    """Fills the tile in, or gives it its error. `excerpts` are those of remote tiles, and are kept up to date."""
    settings = product.settings
    try:
        with _opened(tile.path, excerpts.get(tile.path)) as file:
            tile.size, tile.stamp = file.size, file.stamp
            head = read_head(file)
            _place(tile, file, head, settings)  # first, so that a file which is cut short still has a place
            if tile.is_remote:
                excerpt = file if isinstance(file, Excerpt) else excerpt_of(file, head, _is_named_copc(tile.name))
                header, is_copc = read_header(excerpt.read, excerpt.size), excerpt.is_copc
                excerpts |= {str(tile.path): excerpt} if excerpt.stamp else {}
            else:
                outline = Outline(*Outline.parts(file.read, file.size))
                header, is_copc = outline.header, _is_named_copc(tile.name) and outline.hierarchy is not None
            _place(tile, file, header, settings)  # an extended record may hold the CRS
        tile.points, tile.is_huge = header.count, is_huge(header, settings.huge_points)
        tile.crs.check_not_geocentric(header.middle)
        tile.record_length, tile.is_laz = header.record_length, header.compressed
        if not tile.context:
            tile.output = os.path.join(folder, product.plan_output(tile, header, is_copc))
    except (TileError, OSError) as error:
        tile.error = str(error) if isinstance(error, TileError) else f"It cannot be read: {error.strerror}. Try again."


def _opened(path: str, known: Excerpt | None) -> AbstractContextManager[InputFile]:
    unchanged = known and (status := store_for(path).stat(path)) and status.stamp == known.stamp
    return nullcontext(known) if known and unchanged else store_for(path).open(path)


def _place(tile: PlannedTile, file: InputFile, header: Header, settings: Settings) -> None:
    """Notes where the tile claims to be, and makes it context if that is outside the job's bounds."""
    tile.crs = read_crs(header, settings.units)
    tile.claimed_box = _claimed_box(header, tile.crs)
    first = [tile.in_metres(point * 2)] if (point := first_point(file, header)) else []
    tile.header_fits = tile.claims(first)
    if settings.bounds and (tile.outside or not tile.context):
        places = [tile.claimed_box] if tile.claimed_box and tile.header_fits and header.count else first
        tile.context = tile.outside = not are_near(places, [tile.in_metres(settings.bounds)], 0)


def _claimed_box(header: Header, crs: Crs) -> list[float] | None:
    x0, y0, x1, y1 = box = [value * crs.unit[0] for value in header.bounds]
    sound = x0 <= x1 and y0 <= y1 and 0 < max(map(abs, box)) < MAX_CLAIMED_METRES
    return box if sound else None


def _is_named_copc(name: str) -> bool:
    return name.lower().endswith(".copc.laz")
