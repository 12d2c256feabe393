"""What a job would do with each tile, found without a cluster and without decoding a point."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import TileError
from ..formats.source import read_source
from ..planning.guess import presumed
from ..planning.layout import lay_out
from ..planning.location_cache import LocationCache
from ..planning.plan import Plan
from ..planning.tile import PlannedTile
from ..storage import store_for
from ..tiles.location import Location


@dataclass(frozen=True)
class Forecast:
    to_do: int
    redone: int  # of those, how many have an output that is out of date
    up_to_date: int
    failing: dict[int, str]  # these two by tile number
    remarks: dict[int, list[str]]
    notes: list[str]  # on the job as a whole


class Recorded(NamedTuple):
    """What an output's provenance says of an input."""

    location: Location
    written: float  # when that output was


def forecast(plan: Plan) -> Forecast:
    """Lays the job out as it would be, but from what the outputs record and the headers claim."""
    failing = {number: tile.error for number, tile in enumerate(plan.tiles) if tile.error}
    records, locations = _recorded_inputs(plan), dict[int, Location | None]()
    cache = LocationCache(plan)
    namesakes = Counter(tile.name for tile in plan.tiles)
    for number, tile in enumerate(plan.tiles):
        if number in failing:
            continue
        try:
            known = cache.last_known(tile)
            if tile.is_remote or (known and tile.stamp and known.stamp == tile.stamp):
                locations[number] = presumed(plan, number, known)
            else:
                locations[number] = _presumed_location(tile, records.get(tile.name), namesakes[tile.name] > 1)
        except (TileError, OSError) as error:
            failing[number] = str(error)
    layout = lay_out(plan, locations, cache.past_digests)
    remarks = {number: list(notes) for number, notes in layout.notes.items() if notes and plan.tiles[number].output}
    redone = sum(plan.tiles[number].existing is not None for number in layout.tasks)
    return Forecast(len(layout.tasks), redone, len(layout.kept), failing, remarks, plan.notes + layout.job_notes)


def _recorded_inputs(plan: Plan) -> dict[str, Recorded]:
    """By name: from a tile's own output, or else from a neighbour's."""
    from_itself, from_others = {}, {}
    for tile in plan.tiles:
        if (
            tile.existing
            and tile.output
            and not tile.is_remote
            and (status := store_for(tile.output).stat(tile.output))
        ):
            made = tile.existing
            from_itself[tile.name] = Recorded(Location(made.input["digest"], made.footprint), status.modified)
            for other in made.neighbors:
                from_others[other["name"]] = Recorded(Location(other["digest"], [other["box"]]), status.modified)
    return from_others | from_itself


def _presumed_location(tile: PlannedTile, recorded: Recorded | None, has_namesake: bool) -> Location:
    """The file is read only if it has been touched since it was recorded, or the record may be of another."""
    claimed = [tile.claimed_box] if tile.points and tile.claimed_box else []
    if recorded is None:
        return Location(tile.path, claimed)  # its path stands for a digest that no output has
    status = store_for(tile.path).stat(tile.path)
    if status is not None and status.touched < recorded.written and not has_namesake:
        return recorded.location
    digest = read_source(tile.path).digest
    return recorded.location if digest == recorded.location.digest else Location(digest, claimed)
