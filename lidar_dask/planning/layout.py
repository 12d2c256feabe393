"""Once every tile is located: the task and the neighbours of each one to do, and which outputs stay."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from .. import text
from ..formats.provenance import Neighbour
from ..tiles.footprints import Footprint, borders, main_box, sweep
from ..tiles.location import Location
from ..tiles.task import TileTask
from .adjacency import Adjacency, find_adjacency
from .outputs import recorded_settings
from .plan import Plan
from .resume import absent_neighbours, task_if_outdated
from .tile import PlannedTile

MAX_CLAIMED_METRES = 1e12


@dataclass
class Layout:
    locations: dict[int, Location]
    tasks: dict[int, TileTask] = field(default_factory=dict)  # in the order in which to run them
    neighbours: dict[int, list[int]] = field(default_factory=dict)  # of the tiles that have a task
    kept: dict[int, list[str]] = field(default_factory=dict)  # with the neighbours that each one's output lacks
    missed: set[int] = field(default_factory=set)  # unreadable tiles beside one that is to have an output
    job_notes: list[str] = field(default_factory=list)
    notes: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))


def lay_out(plan: Plan, found: dict[int, Location | None]) -> Layout:
    """`found` has every tile that can be read, with None for one that did not need locating."""
    tiles, reach = plan.tiles, plan.settings.recipe().ground_reach
    layout = Layout({number: location for number, location in found.items() if location})
    footprints = [
        layout.locations[number].footprint if number in layout.locations else [] if number in found else _claimed(tile)
        for number, tile in enumerate(tiles)
    ]
    named = {
        number: Neighbour(name=tiles[number].name, digest=location.digest, box=main_box(location.footprint))
        for number, location in layout.locations.items()
    }
    adjacency = find_adjacency(tiles, footprints, named, reach) if plan.settings.halo else Adjacency()
    _note_adjacency(tiles, adjacency, layout)
    readable_names = {tiles[number].name for number in found}
    settings = {format: recorded_settings(plan.settings, format) for format in {tile.format for tile in tiles}}
    for number in sweep(footprints):
        tile = tiles[number]
        if number not in found or tile.output is None:
            continue
        neighbours = sorted(adjacency.neighbours[number], key=lambda other: (tiles[other].name, named[other]["digest"]))
        task = TileTask(
            path=tile.path,
            name=tile.name,
            output=tile.output,
            format=tile.format,
            settings=settings[tile.format],
            location=found[number],
            neighbours=[named[other] for other in neighbours],
            missing=[tiles[other].name for other in adjacency.unreadable.get(number, [])],
            fields=plan.fields if tile.format == "parquet" else [],
            job=plan.id,
        )
        absent = absent_neighbours(tile, task, readable_names)
        needed = task if tile.existing is None else task_if_outdated(tile, task, absent, layout.notes[number])
        if needed is None:
            assert tile.existing is not None
            had = {other["name"] for other in tile.old_neighbours}
            layout.kept[number] = sorted({*tile.existing.missing, *(set(task.missing) - had)})
            continue
        if absent and plan.settings.halo:
            own = footprints[number] or _claimed(tile)
            lacking = [old["name"] for old in absent if len(borders([own, [old["box"]]], reach)[0])]
            needed = replace(needed, missing=list(dict.fromkeys(needed.missing + lacking)))
        layout.tasks[number], layout.neighbours[number] = needed, neighbours
    unplaced = [number for number, tile in enumerate(tiles) if number not in found and tile.claimed_box is None]
    if unplaced and plan.settings.halo and layout.tasks:
        names = text.some([tiles[number].name for number in unplaced])
        layout.job_notes.append(f"Tiles next to {names} may lack a halo. Mend that, and run the job again.")
        layout.missed.update(unplaced)
    return layout


def _claimed(tile: PlannedTile) -> Footprint:
    box = tile.claimed_box
    return [box] if box and box[0] <= box[2] and box[1] <= box[3] and max(map(abs, box)) < MAX_CLAIMED_METRES else []


def _note_adjacency(tiles: list[PlannedTile], adjacency: Adjacency, layout: Layout) -> None:
    def names(numbers: list[int]) -> str:
        return text.some([tiles[number].name for number in numbers])

    for number, others in adjacency.overlapping.items():
        layout.notes[number].append(
            f"Its area overlaps {names(others)}, so points that are in both count twice. "
            "If the tiles are buffered, or cover one area twice, use --no-halo."
        )
    for number, others in adjacency.foreign.items():
        layout.notes[number].append(f"It is in another CRS than {names(others)}, so they are not neighbours.")
    layout.missed = {other for one, others in adjacency.unreadable.items() if tiles[one].output for other in others}
