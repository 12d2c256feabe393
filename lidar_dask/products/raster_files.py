"""On a worker: one tile's rasters, from its cloud to their files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import astuple

import numpy as np

from ..engines.base import Session
from ..errors import TileError
from ..formats.provenance import Provenance
from ..machine.metrics import Meter
from ..maps import geotiff
from ..maps.draw import Drawing, Patch, pasted
from ..maps.geotiff import Sheet
from ..maps.territory import Territory, without_strays
from ..maps.window import Window
from ..spec.maps import LAYERS, MapRequest
from ..spec.tin_step import block_bytes
from ..spec.units import unit_name
from ..tiles.footprints import Footprint
from ..tiles.output import Cloud, CloudOutput, Piece
from ..tiles.reader import InputTile

MOST_CELLS = 1 << 29  # of one raster, which is put together in memory
WINDOW = "window"  # the array of a piece that says where its others lie
STRAYS = "Points that lie far from the rest of the tile, and cover little, are left out of its rasters."
NO_GROUND = (
    "The tile has no terrain, and so no heights: it has too little ground, or gaps wider than `max_gap`. "
    "If its ground has no class, give `ground='auto'`; if it has another, name that with `ground_classes`."
)
NO_CRS = "The rasters have no CRS, since the tile has none that can be written. Assign one in your GIS."
ON_THE_MAP = "Cells, gaps and densities count metres on the map, which this projection stretches."


def path_of(product: str, output: str, name: str) -> str:
    """From the output of the tile of this name, which is the file of the job's first product."""
    folder, _, *within = output.rsplit("/", name.count("/") + 2)
    return os.path.join(folder, product, *within)


class RasterFiles(CloudOutput):
    def __init__(self, tile: InputTile, request: MapRequest, nodata: str) -> None:
        super().__init__(tile)
        self._request, self._nodata, self._grid = request, nodata, request.grid(tile.crs.unit)

    def compute(self, session: Session, cloud: Cloud) -> list[Piece]:
        footprint = self._checked(cloud.footprint)
        others = [*cloud.neighbours, *(footprint if cloud.part else [])]
        territory = Territory.of(self._grid, _within(footprint, cloud.part) if cloud.part else footprint, others)
        if not len(territory.boxes):
            return []
        drawing = Drawing(self._request, territory, cloud.holder, cloud.points, cloud.frame)
        room = session.memory - (cloud.points.nbytes if cloud.holder is session else 0)
        patches = drawing.patches(session, lambda points, cells: block_bytes(self._request, points, cells) <= room)
        return [{WINDOW: np.array(astuple(patch.window)), **patch.values} for patch in patches]

    def _checked(self, footprint: Footprint) -> Footprint:
        """Without strays."""
        footprint = without_strays(footprint)
        if (window := Territory.of(self._grid, footprint, []).window).size > MOST_CELLS:
            raise TileError(
                f"Its rasters would have {window.shape[1]:,} by {window.shape[0]:,} cells, and at most {MOST_CELLS:,} "
                "are written. Give a larger `cell`, cut it into smaller tiles, or remove its far points."
            )
        return footprint

    def files(
        self, pieces: Iterable[Piece], output: str, provenance: Provenance, meter: Meter
    ) -> Iterator[tuple[str, bytes]]:
        """They span the footprint, and whatever data lies beyond it."""
        patches = [Patch(Window(*piece.pop(WINDOW).tolist()), piece) for piece in pieces]
        footprint = without_strays(provenance.footprint)
        inside = [Window.centred_in(box, self._grid) for box in Territory.of(self._grid, footprint, []).boxes]
        windows = [window for window in (*inside, *(patch.window for patch in patches)) if window.size]
        window, crs = Window.around(windows or [Window(0, 0, 1, 1)]), self.tile.crs
        west, _, _, north = window.box(self._grid).tolist()
        meter.notes += [STRAYS] * (footprint != provenance.footprint) + [NO_CRS] * (not geotiff.crs_word(crs))
        meter.notes += [ON_THE_MAP] * bool(provenance.ground_scale) + [NO_GROUND] * self._lacks_terrain(patches)
        for layer in self._request.layers:
            nodata = str(geotiff.NO_CLASS) if layer.name == "class" else self._nodata
            place = west, north, self._grid.cell, *window.shape[::-1]
            sheet = Sheet(layer.name, *place, nodata, geotiff.crs_word(crs), is_blank=not windows)
            unit = unit_name(crs.unit[2]) if layer.unit == "z" else layer.unit
            with meter.stage("encode"):
                data = geotiff.encode(pasted(patches, layer.name, window), sheet, crs, unit, provenance)
            yield path_of(layer.name, output, provenance.input["name"]), data

    def _lacks_terrain(self, patches: list[Patch]) -> bool:
        names = [name for name in self._request.products if LAYERS[name].uses_tin]
        has_any = any(not np.isnan(patch.values[name]).all() for name in names for patch in patches)
        return bool(names and len(self.tile)) and not has_any


def _within(footprint: Footprint, part: list[float]) -> Footprint:
    boxes = [[*map(max, box[:2], part[:2]), *map(min, box[2:], part[2:])] for box in footprint]
    return [box for box in boxes if box[0] <= box[2] and box[1] <= box[3]]
