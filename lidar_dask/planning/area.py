"""`--bounds`: which of the tiles outside the area have to be read.

Only a tile's points show where it lies, but reading a whole survey for one corner of it is costly. So a far tile stays
unread while all the evidence is for its header: its first point, earlier outputs, and the tiles that were read.
"""

from .. import text
from ..tiles.footprints import Footprint, are_near
from .adjacency import find_adjacency
from .plan import Plan
from .survey import Found, Survey
from .tile import PlannedTile


def unread_tiles(plan: Plan, found: Found) -> list[int]:
    return [number for number, location in found.items() if location is None and plan.tiles[number].may_go_unread]


def needed_outside(plan: Plan, found: Found) -> list[int]:
    """Those of the unread tiles that have to be located after all."""
    unread, tiles = unread_tiles(plan, found), plan.tiles
    if not unread or _wrong_headers(plan, found):
        return unread
    near = find_adjacency(Survey(plan, found, {}), plan.settings.join_datums).near
    earlier = {made.input["name"]: made.footprint for made in plan.other_outputs.values()}
    return [
        number
        for number in unread
        if not tiles[number].claims(earlier.get(tiles[number].name, []))
        or any(tiles[other].output for other in near.get(number, ()))
    ]


def _wrong_headers(plan: Plan, found: Found) -> list[str]:
    """The tiles whose headers seemed right, and were not."""
    tiles = ((plan.tiles[number], location.footprint) for number, location in found.items() if location)
    return [tile.name for tile, footprint in tiles if tile.header_fits and not tile.claims(footprint)]


def area_notes(plan: Plan, found: Found) -> list[str]:
    notes, tiles = [], plan.tiles
    if unread := unread_tiles(plan, found):
        notes.append(
            f"{text.counted(len(unread), 'tile')} far from the bounds, by their headers, went unread. Should any have "
            "stray points here that its header does not count, the outputs lack those. To check them all, name the "
            "survey as --context too."
        )
    if missed := [tiles[n].name for n, at in found.items() if at and _is_missed(plan, tiles[n], at.footprint)]:
        notes.append(
            f"{text.tiles(missed)} touched the bounds with points that the header does not count, and served only as "
            "context. For an output, submit it without --bounds, and with the survey as --context."
        )
    return notes


def _is_missed(plan: Plan, tile: PlannedTile, footprint: Footprint) -> bool:
    return tile.outside and are_near(footprint, [tile.in_metres(plan.settings.bounds or ())], 0)
