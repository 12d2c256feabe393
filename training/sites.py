"""The real sites, and what their labels mean. docs/builtin-model.md has their sources and credits."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import laspy
import numpy as np

from lidar_dask.learning.network.scans import Scan
from lidar_dask.spec.classes import CLASS_CODES, Class
from training.towns.labels import (
    BRIDGE,
    BUILDING,
    GROUND,
    NOT_GROUND,
    OTHER,
    OTHER_OR_PLANT,
    PLANT_OR_BUILDING,
    UNKNOWN,
    VEGETATION,
    WATER,
)

CLASSES = (
    Class(OTHER, (OTHER, BRIDGE, OTHER_OR_PLANT, NOT_GROUND)),
    Class(GROUND, (GROUND, WATER)),
    Class(VEGETATION, (VEGETATION, OTHER_OR_PLANT, NOT_GROUND, PLANT_OR_BUILDING)),
    Class(BUILDING, (BUILDING, NOT_GROUND, PLANT_OR_BUILDING)),
)

# From a survey's classes to those labels. Any other class is unknown.
_GROUND_ONLY = {1: NOT_GROUND, 2: GROUND, 9: WATER}
_FULL = {1: OTHER, 2: GROUND, 3: VEGETATION, 4: VEGETATION, 5: VEGETATION, 6: BUILDING, 9: WATER}
_IGN = _FULL | {17: BRIDGE, 64: OTHER}
_AHN = {1: OTHER_OR_PLANT, 2: GROUND, 6: BUILDING, 9: WATER, 26: BRIDGE}
TOWN = 4  # a site with many labelled buildings is drawn so many times as often as another


class Site(NamedTuple):
    name: str  # of its folder
    labels: dict[int, int]
    fold: int | None  # which of the trial models leaves it out. None if no model learns from it
    weight: int = 1
    is_wild: bool = False  # whether it has no buildings

    def read(self, folders: Sequence[Path]) -> Scan:
        """All sites are in metres."""
        paths = sorted(path for folder in folders for path in folder.glob(f"{self.name}/*.[lL][aA][zZ]"))
        if not paths:
            raise SystemExit(f"There is no folder {self.name} with LAZ files in {', '.join(map(str, folders))}.")
        labels = np.array([self.labels.get(code, UNKNOWN) for code in range(CLASS_CODES)], np.uint8)
        return Scan.joined(
            [
                Scan(las.xyz, np.array(las.return_number), np.array(las.number_of_returns), labels[las.classification])
                for las in (
                    laspy.read(path, laz_backend=laspy.LazBackend.Lazrs) for path in paths
                )  # no threads, so safe to fork
            ]
        )


SITES = (
    Site("ign_urban_6tiles", _IGN, 1, TOWN),
    Site("ign_village_whole", _IGN, 0, TOWN),
    Site("fr_town_thinned", _IGN, 1, TOWN),
    Site("nl_delft_oldtown", _AHN, 0, TOWN),
    Site("nl_campus", _AHN, 0),
    Site("nl_farmland", _AHN, 0),
    Site("ign_forest", _IGN, 0, is_wild=True),
    Site("ign_riverside", _IGN, 1, is_wild=True),
    Site("ign_cliff", _IGN, 0, is_wild=True),
    Site("fr_scrub", _IGN, 1, is_wild=True),
    Site("nz_bush", _FULL, 1, is_wild=True),
    Site("de_farmland", {2: GROUND, 9: WATER, 17: BRIDGE, 20: NOT_GROUND, 1: NOT_GROUND}, 0),
    Site("us_industry", _GROUND_ONLY, 1),
    Site("us_motorway", _GROUND_ONLY | {17: BRIDGE}, 1),
    Site("us_river_town", _GROUND_ONLY, 0),
    Site("us_mountain", _GROUND_ONLY | {1: OTHER_OR_PLANT}, 0, is_wild=True),
    # No source says where these files come from, or under what licence. So they are only scored.
    Site("ch_city", _FULL, None),
    Site("fr_park", _IGN | {1: UNKNOWN}, None),
    Site("no_valley", {2: GROUND}, None),
)
FOLDS = 2
