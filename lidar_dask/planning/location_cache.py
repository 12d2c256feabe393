"""Where tiles were found to lie, kept in the output folder. Without it, they are read or decoded again."""

import json
import os

from ..errors import TileError
from ..storage import store_for
from ..tiles.footprints import main_box
from ..tiles.location import Location
from .corrections import has_wrong_units
from .plan import Plan, PlannedTile

FILE_NAME = ".lidar-dask-footprints.json"
FORMAT_VERSION = 1


class LocationCache:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._path = plan, os.path.join(plan.folder, FILE_NAME)
        self._corrected: set[str] = set()  # the paths that were located in their corrected units
        self._locations = self._read()

    @property
    def digests(self) -> dict[str, str]:
        return {path: location.digest for path, location in self._locations.items()}

    def _read(self) -> dict[str, Location]:
        try:
            with store_for(self._path).open(self._path) as file:
                stored = json.loads(file.read(0, file.size))
            if stored["version"] != FORMAT_VERSION or stored["units"] != self._plan.settings.units:
                return {}
            self._corrected = set(stored.get("corrected", ()))
            return {
                path: Location(digest, boxes, stamp=stamp) for path, (digest, boxes, stamp) in stored["places"].items()
            }
        except (TileError, OSError, ValueError, KeyError, TypeError, AttributeError):
            return {}

    def last_known(self, tile: PlannedTile) -> Location | None:
        """From the cache, or else from the tile's output; but not from one that was made in a wrong frame."""
        made = tile.existing
        if tile.path in self._locations and (tile.path in self._corrected or not tile.crs.units_corrected):
            return self._locations[tile.path]
        if made is None or has_wrong_units(tile, made):
            return None
        newly_scaled = made.footprint and not made.ground_scale and tile.crs.at(main_box(made.footprint)).is_scaled
        return None if newly_scaled else Location(made.input["digest"], made.footprint)

    def save(self, found: dict[int, Location | None], unfinished: bool) -> None:
        """Keeps those with a stamp, which spares a later job the reading, and the context tiles, which have no output
        to hold their locations; all, while the job is `unfinished`.
        """
        tiles, store = self._plan.tiles, store_for(self._path)
        locations = self._locations | {tiles[number].path: own for number, own in found.items() if own}
        corrected = self._corrected | {
            tiles[n].path for n, own in found.items() if own and tiles[n].crs.units_corrected
        }
        if not unfinished:
            context = {tile.path for tile in tiles if tile.context}
            locations = {path: own for path, own in locations.items() if own.stamp or path in context}
        if not locations:
            store.remove(self._path)
            return
        places = {path: [own.digest, own.footprint, own.stamp] for path, own in locations.items()}
        stored: dict[str, object] = {"version": FORMAT_VERSION, "units": self._plan.settings.units, "places": places}
        stored |= {"corrected": sorted(corrected & places.keys())} if corrected else {}
        with store.create(self._path) as file:
            file.write(0, [json.dumps(stored).encode()])
