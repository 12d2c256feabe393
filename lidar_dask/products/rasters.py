"""The product of `raster`: a GeoTIFF for each tile and each of the `products`, and a mosaic of each."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from .. import text
from ..engines.tin import MOST_GAP
from ..errors import RequestError, TileError
from ..formats.header import Header
from ..formats.provenance import Existing, Provenance
from ..maps import geotiff
from ..planning.outputs import changed_settings
from ..planning.product import Ending, Product
from ..planning.tile import PlannedTile
from ..spec.maps import DEFAULT_OUTPUT, GROUND_CLASSES, LAYERS, NOT_FOR_RASTER, STEPS, MapRequest
from ..spec.recipe import NOISE_CLASSES, Recipe
from ..spec.settings import Settings, given_options
from ..spec.tin_step import maps_step
from ..spec.units import unit_name
from ..tiles.output import CloudOutput
from ..tiles.reader import InputTile
from . import mosaics
from .raster_files import MOST_CELLS, RasterFiles, path_of

FORMAT = "tif"
VALUE_BYTES, FILE_BYTES = 4.5, 20_000  # at most: a compressed cell with its share of the overviews, and a file's head
# Square metres for each point. A header's box may be stretched by strays, so it is not believed beyond these.
SURE_AREA, LIKELY_AREA = 0.5, 4.0


@dataclass(frozen=True)
class Rasters(Product):
    sizes: tuple[str, ...] = ()  # of the cells, in the tiles' units
    command = "raster"
    suffixes = (f".{FORMAT}",)

    @classmethod
    def of(cls, options: Mapping[str, Any], config: str | os.PathLike[str] | None) -> "Rasters":
        given = {name: value for name, value in given_options(options, config).items() if name not in NOT_FOR_RASTER}
        defaults = Settings(output=DEFAULT_OUTPUT, features=(), ground_classes=GROUND_CLASSES, ignore_withheld=True)
        settings = replace(defaults, **given)
        noise = set(NOISE_CLASSES) - set(settings.ground_classes if settings.ground == "classes" else ())
        return cls(replace(settings, ignore_classes=tuple(sorted({*noise, *settings.ignore_classes}))))

    # What it computes

    @cached_property
    def request(self) -> MapRequest:
        return self.settings.map_request()

    @cached_property
    def recipe(self) -> Recipe:
        return replace(self.settings.recipe(), product_steps=(maps_step(self.request, self.settings.ground == "auto"),))

    def summary(self) -> str:
        return f"{', '.join(self.request.products)} in cells of {' or '.join(self.sizes) or self.request.cell}"

    def reported_settings(self) -> dict[str, Any]:
        return super().reported_settings() | {"purpose": {"products": self.request.products}}

    # Its files

    @property
    def subfolder(self) -> str:
        return self.request.products[0]

    def plan_output(self, tile: PlannedTile, header: Header, is_copc: bool) -> str:
        grid = self.request.grid(tile.crs.unit)
        if grid.steps(self.request.max_gap) > MOST_GAP or not 0 < grid.cell <= MOST_GAP:
            raise TileError(
                f"Its unit, {unit_name(grid.unit[0])}, is too fine or too coarse for these cells and `max_gap`. "
                "Reproject it to metres or feet."
            )
        tile.format = FORMAT
        return os.path.join(self.subfolder, f"{tile.stem}.{FORMAT}")

    def files_of(self, output: str, name: str) -> dict[str, frozenset[str]]:
        return {path_of(product, output, name): self._not_deciding(product) for product in self.request.products}

    def _not_deciding(self, product: str) -> frozenset[str]:
        layer = LAYERS[product]
        needless = {
            "ground": not layer.uses_ground,
            "ground_classes": not layer.uses_ground,
            "max_gap": not layer.uses_tin,
            "min_height": not layer.uses_min_height,
            "fill_holes": not layer.can_be_filled,
            "nodata": product == "class",
        }
        return frozenset(name for name, is_needless in needless.items() if is_needless)

    def for_tiles(self, tiles: list[PlannedTile]) -> Self:
        tiles = [tile for tile in tiles if tile.output]
        cells = [self._cells(tile, SURE_AREA) for tile in tiles if tile.points and tile.claimed_box]
        if cells and min(cells) > MOST_CELLS:
            raise RequestError(
                f"With `cell={self.request.cell}`, each raster would have {min(cells):,} cells or more, and at most "
                f"{MOST_CELLS:,} are written. Give a larger `cell`, or smaller tiles."
            )
        if not self.settings.overwrite:
            mosaics.check_names(self.settings.output, self.request.products)
        grids = {self.request.grid(unit) for unit in {tile.crs.unit for tile in tiles}}
        return replace(self, sizes=tuple(sorted({f"{g.cell / STEPS:g} {unit_name(g.unit[0])}" for g in grids})))

    def _cells(self, tile: PlannedTile, most_per_point: float) -> int:
        x0, y0, x1, y1 = tile.claimed_box or (0, 0, math.inf, math.inf)
        area = min((x1 - x0) * (y1 - y0), tile.points * most_per_point)
        return int(area / self.request.grid(tile.crs.unit).cell_metres ** 2)

    def estimate(self, tile: PlannedTile) -> int:
        return len(self.request.products) * int(FILE_BYTES + VALUE_BYTES * self._cells(tile, LIKELY_AREA))

    def read_existing(self, path: str) -> Existing:
        return geotiff.read_raster(path)[0]

    def is_sound(self, path: str) -> bool:
        return geotiff.is_sound(path)

    def inspect_folder(self, tiles: list[PlannedTile], others: dict[str, Provenance]) -> tuple[list, list[str]]:
        notes = []
        if unlike := [path for path, made in others.items() if not self._is_like(self.subfolder, made)]:
            names = text.some([os.path.basename(path) for path in unlike])
            notes.append(f"The mosaic leaves out {names} in the output folder, which had other settings.")
        if len({geotiff.crs_word(tile.crs) for tile in tiles if tile.output} - {""}) > 1:
            notes.append(f"The tiles are in several CRSs, so each has a mosaic: {self.subfolder}-2.vrt is the second.")
        return [], notes

    @property
    def reads_other_outputs(self) -> bool:
        return True

    def _is_like(self, product: str, made: Provenance) -> bool:
        """Whether a raster may share a mosaic with this job's."""
        may_differ = {*self._not_deciding(product), "halo", "buffered", "units"}
        return set(changed_settings(made.settings, self, FORMAT)) <= may_differ

    def deciding_values(self) -> dict[str, Any]:
        request, origin = self.request, self.request.origin
        return {
            "cell": request.cell,
            "grid_origin": origin if isinstance(origin, str) else list(origin),
            "max_gap": request.max_gap,
            "min_height": request.min_height,
            "fill_holes": request.fill_holes,
            "nodata": self.settings.nodata,
        }

    # Its work

    def output(self, tile: InputTile, format: str) -> CloudOutput:
        return RasterFiles(tile, self.request, self.settings.nodata)

    def finish(self, ending: Ending) -> list[str]:
        """Returns the paths of the mosaics."""
        products = self.request.products
        return [path for name in products for path in mosaics.write(ending, name, self.settings, self._is_like)]
