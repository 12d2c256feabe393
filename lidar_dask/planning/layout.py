"""Once every tile is located: who lends to whom, and which outputs are still good."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from .. import text
from ..formats.provenance import Neighbour
from ..tiles.footprints import Footprint, borders, covers, main_box, sweep
from ..tiles.halo import Location
from ..tiles.pipeline import TileTask
from .plan import Plan, Tile, recorded_settings


@dataclass
class Layout:
    orders: dict[int, TileTask] = field(default_factory=dict)  # in the order in which to run them
    lenders: dict[int, list[int]] = field(default_factory=dict)
    kept: dict[int, list[str]] = field(default_factory=dict)  # with the neighbours that each one's output lacks
    missed: set[int] = field(default_factory=set)  # unreadable tiles beside one that is to have an output
    notes: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    missing: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))


def lay_out(plan: Plan, places: dict[int, Location | None]) -> Layout:
    """`places` has every tile that can be read; None for one that needs no neighbours and has no output yet."""
    tiles, layout, reach = plan.tiles, Layout(), plan.settings.recipe().ground_reach
    footprints = [
        place.footprint if (place := places.get(number)) else [] if number in places else _claimed(tile)
        for number, tile in enumerate(tiles)
    ]
    named = {
        number: Neighbour(name=tiles[number].name, digest=place.digest, box=main_box(place.footprint))
        for number, place in places.items()
        if place is not None
    }
    neighbours = _neighbours(plan, named, footprints, layout) if plan.settings.halo else {}
    readable = {tiles[number].name for number in places}
    settings = {format: recorded_settings(plan.settings, format) for format in {tile.format for tile in tiles}}
    for number in sweep(footprints):
        tile = tiles[number]
        if number not in places or tile.output is None:
            continue
        lenders = sorted(neighbours.get(number, []), key=lambda other: (tiles[other].name, named[other]["digest"]))
        order = TileTask(
            path=tile.path,
            name=tile.name,
            output=tile.output,
            format=tile.format,
            settings=settings[tile.format],
            place=places[number],
            neighbours=[named[other] for other in lenders],
            missing=layout.missing.get(number, []),
            fields=plan.fields if tile.format == "parquet" else [],
            job=plan.id,
        )
        absent = _absent(tile, order, readable)
        needed = order if tile.existing is None else _if_outdated(tile, order, absent, layout.notes[number])
        if needed is None:
            assert tile.existing is not None
            had = {other["name"] for other in tile.old_neighbours}
            layout.kept[number] = sorted({*tile.existing.missing, *(set(order.missing) - had)})
            continue
        if absent and plan.settings.halo:
            own = footprints[number] or _claimed(tile)
            lacking = [old["name"] for old in absent if len(borders([own, [old["box"]]], reach)[0])]
            needed = replace(needed, missing=list(dict.fromkeys(needed.missing + lacking)))
        layout.orders[number], layout.lenders[number] = needed, lenders
    return layout


def _claimed(tile: Tile) -> Footprint:
    box = tile.claimed
    return [box] if box and box[0] <= box[2] and box[1] <= box[3] and max(map(abs, box)) < 1e12 else []


def _neighbours(
    plan: Plan, located: dict[int, Neighbour], footprints: list[Footprint], layout: Layout
) -> dict[int, list[int]]:
    tiles = plan.tiles
    neighbours, overlaps, foreign = defaultdict(list), defaultdict(list), defaultdict(list)
    pairs, overlapping = borders(footprints, plan.settings.recipe().ground_reach)
    for pair, overlap in zip(pairs.tolist(), overlapping.tolist(), strict=True):
        for one, other in (pair, pair[::-1]):
            if not tiles[one].crs.may_border(tiles[other].crs):
                foreign[one].append(tiles[other].name)
            elif other not in located:
                layout.missing[one].append(tiles[other].name)
                layout.missed |= {other} if tiles[one].output else set()
            else:
                neighbours[one].append(other)
                if overlap:
                    overlaps[one].append(tiles[other].name)
    for number, names in overlaps.items():
        layout.notes[number].append(
            f"Its area overlaps {text.some(names)}, so points that are in both count twice. "
            "If the tiles are buffered, or cover one area twice, use --no-halo."
        )
    for number, names in foreign.items():
        layout.notes[number].append(f"It is in another CRS than {text.some(names)}, so they are not neighbours.")
    return neighbours


def _new(tile: Tile, order: TileTask) -> list[Neighbour]:
    before = {other["digest"] for other in tile.old_neighbours}
    return [other for other in order.neighbours if other["digest"] not in before]


def _absent(tile: Tile, order: TileTask, readable: set[str]) -> list[Neighbour]:
    """Those that lent to the tile's present output, and that nothing in this job stands for."""

    def succeeded(old: Neighbour) -> bool:
        """By a tile of its name, or by new ones that cover its place."""
        namesake = old["name"] in readable and old["name"] != tile.name
        return namesake or covers([other["box"] for other in _new(tile, order)], old["box"])

    now = {other["digest"] for other in order.neighbours}
    return [old for old in tile.old_neighbours if old["digest"] not in now and not succeeded(old)]


def _if_outdated(tile: Tile, order: TileTask, absent: list[Neighbour], notes: list[str]) -> TileTask | None:
    """The order that replaces the tile's output, or None if that stays."""
    made = tile.existing
    assert made is not None and order.place is not None
    if made.input["digest"] != order.place.digest:
        notes.append("Its output was made from another file of this name, or an earlier state of it, and is redone.")
        return order
    if absent:
        names = text.some([old["name"] for old in absent])
        notes.append(f"Kept: its output was made with {names}, which this job lacks, and would get a seam.")
        if new := _new(tile, order):
            notes.append(
                f"Its output lacks the present points of {text.some([other['name'] for other in new])}. "
                "Submit it with all its neighbours, or with --overwrite."
            )
        return None
    now, before = (sorted(other["digest"] for other in own) for own in (order.neighbours, made.neighbors))
    if now == before and order.fields == made.fields:
        return None
    return replace(order, relies_on=[other["name"] for other in made.neighbors])
