"""Finds the outputs that hold wrong values because they were made before a rule was corrected.

An output's provenance lists each correction that changed it. A tile that needs one, and whose output does not list
it, is redone. Outputs that no correction touches stay the same bytes from one release to the next.
"""

from ..formats.crs import Relation
from ..formats.fields import lost_fields
from ..formats.provenance import Provenance
from .survey import Survey
from .tile import PlannedTile

UNITS, HALO_UNITS, NO_DATA = "units", "halo units", "no_data"
WRONGS = {
    UNITS: "the input's units were misread",
    HALO_UNITS: "a neighbour's units or CRS were misread",
    NO_DATA: "an extra dimension's no_data value was written as a number",
}


def corrections_for(survey: Survey, number: int, neighbours: list[int]) -> list[str]:
    tile = survey.tiles[number]
    needed = {
        UNITS: tile.crs.units_corrected,
        HALO_UNITS: any(survey.tiles[other].crs.units_corrected for other in neighbours),
        NO_DATA: tile.has_no_data,
    }
    return [name for name, applies in needed.items() if applies]


def has_wrong_units(tile: PlannedTile, made: Provenance) -> bool:
    """If so, the footprint in that provenance is wrong too."""
    return tile.crs.units_corrected and UNITS not in made.corrections


def what_is_wrong(survey: Survey, number: int, made: Provenance) -> str | None:
    """With an output that was made from the tile's present input."""
    tile, placement = survey.tiles[number], survey.placements[number]
    used = [survey.by_digest[old["digest"]] for old in made.neighbors if old["digest"] in survey.by_digest]
    for correction in corrections_for(survey, number, used):
        if correction not in made.corrections:
            return WRONGS[correction]
    if any(tile.crs.relation_to(survey.tiles[n].crs) in (Relation.OTHER_CRS, Relation.OTHER_UNITS) for n in used):
        return WRONGS[HALO_UNITS]
    if placement.refusal or made.ground_scale != (list(placement.scale) if placement.is_scaled else []):
        return "lengths were those on the map, not on the ground"
    if lost_fields(tile.fields, made.fields):
        return "64-bit whole numbers were rounded"
    return None
