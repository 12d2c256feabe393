"""Where tiles were found to lie, cached in the output folder. Without it, they are read or decoded again."""

import json
import os

from ..errors import TileError
from ..storage import store_for
from ..tiles.footprints import main_box
from ..tiles.location import Location
from .corrections import has_wrong_units
from .plan import Plan, PlannedTile
from .survey import Found, PastDigests

FILE_NAME = ".lidar-dask-footprints.json"
FORMAT_VERSION = 1


class LocationCache:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._path = plan, os.path.join(plan.folder, FILE_NAME)
        self._corrected: set[str] = set()  # the paths that were located in their corrected units
        self._replaced: dict[str, list[str]] = {}  # the digests that each path had before its file last changed
        self._locations = self._read()

    @property
    def past_digests(self) -> PastDigests:
        known = {path: [location.digest] for path, location in self._locations.items()}
        return known | {path: [*digests, *known.get(path, ())] for path, digests in self._replaced.items()}

    def note_change(self, tile: PlannedTile, digest: str) -> None:
        """Outputs name a neighbour by its digest. Once the neighbour has changed, only this ties that to its path."""
        past = [tile.previous.input["digest"]] if tile.previous else []
        past += [self._locations[tile.path].digest] if tile.path in self._locations else []
        if replaced := {*past, *self._replaced.get(tile.path, ())} - {digest}:
            self._replaced[tile.path] = sorted(replaced)

    def _read(self) -> dict[str, Location]:
        try:
            with store_for(self._path).open(self._path) as file:
                stored = json.loads(file.read(0, file.size))
            if stored["version"] != FORMAT_VERSION or stored["units"] != self._plan.settings.units:
                return {}
            self._corrected = set(stored.get("corrected", ()))
            self._replaced = {path: list(map(str, digests)) for path, digests in stored.get("replaced", {}).items()}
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

    def save(self, found: Found, unfinished: bool) -> None:
        """A finished job's outputs hold their own locations. So it saves only those of context tiles, and those with a
        stamp, which spares a later job the reading.
        """
        tiles, store = self._plan.tiles, store_for(self._path)
        locations = self._locations | {tiles[number].path: location for number, location in found.items() if location}
        corrected = self._corrected | {
            tiles[n].path for n, location in found.items() if location and tiles[n].crs.units_corrected
        }
        if not unfinished:
            context = {tile.path for tile in tiles if tile.context}
            locations = {path: location for path, location in locations.items() if location.stamp or path in context}
        if not locations and not self._replaced:
            store.remove(self._path)
            return
        places = {path: [location.digest, location.footprint, location.stamp] for path, location in locations.items()}
        stored: dict[str, object] = {"version": FORMAT_VERSION, "units": self._plan.settings.units, "places": places}
        stored |= {"corrected": sorted(corrected & places.keys())} if corrected else {}
        stored |= {"replaced": self._replaced} if self._replaced else {}
        with store.create(self._path) as file:
            file.write(0, [json.dumps(stored).encode()])
