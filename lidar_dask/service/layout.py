"""Once every tile is located: who lends to whom, and which outputs are still good."""

from collections import defaultdict
from dataclasses import dataclass, field

from .. import catalog, text
from ..halo import Place
from ..tile import Order
from .plan import Plan, Tile, recorded_settings


@dataclass
class Layout:
    orders: dict[int, Order] = field(default_factory=dict)  # in the order in which to run them
    lenders: dict[int, list[int]] = field(default_factory=dict)
    kept: list[int] = field(default_factory=list)
    notes: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    missing: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))


def lay_out(plan: Plan, places: dict[int, Place | None]) -> Layout:
    """`places` has every tile that can be read; None for one that needs no neighbours and has no output yet."""
    tiles, layout = plan.tiles, Layout()
    footprints = [
        (place.footprint if (place := places[number]) else [])
        if number in places
        else [tile.claimed]
        if _is_box(tile.claimed)
        else []
        for number, tile in enumerate(tiles)
    ]
    neighbours = _neighbours(plan, places, footprints, layout) if plan.settings.halo else {}  # type: ignore[arg-type]
    readable = {tiles[number].name for number in places}
    settings = {format: recorded_settings(plan.settings, format) for format in {tile.format for tile in tiles}}
    for number in catalog.sweep(footprints):  # type: ignore[arg-type]
        tile = tiles[number]
        if number not in places or tile.output is None:
            continue
        lenders = neighbours.get(number, [])
        named = [[tiles[other].name, places[other].digest] for other in lenders]  # type: ignore[union-attr]
        fields = plan.fields if tile.format == "parquet" else []
        order = Order(
            tile.path,
            tile.name,
            tile.output,
            tile.format,
            settings[tile.format],
            places[number],
            named,
            layout.missing[number],
            fields,
        )
        if _stays(tile, order, readable, layout.notes[number]):
            layout.kept.append(number)
        else:
            layout.orders[number], layout.lenders[number] = order, lenders
    return layout


def _is_box(box: list[float] | None) -> bool:
    return box is not None and box[0] <= box[2] and box[1] <= box[3] and max(map(abs, box)) < 1e12


def _neighbours(
    plan: Plan, places: dict[int, Place | None], footprints: list[catalog.Footprint], layout: Layout
) -> dict[int, list[int]]:
    tiles = plan.tiles
    neighbours, overlaps, foreign = defaultdict(list), defaultdict(list), defaultdict(list)
    pairs, overlapping = catalog.borders(footprints, plan.settings.recipe().ground_reach)
    for pair, overlap in zip(pairs.tolist(), overlapping.tolist(), strict=True):
        for one, other in (pair, pair[::-1]):
            if not tiles[one].crs.may_border(tiles[other].crs):
                foreign[one].append(tiles[other].name)
            elif other not in places:
                layout.missing[one].append(tiles[other].name)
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
    for number in neighbours:
        neighbours[number].sort(key=lambda other: (tiles[other].name, places[other].digest))  # type: ignore[union-attr]
    return neighbours


def _stays(tile: Tile, order: Order, readable: set[str], notes: list[str]) -> bool:
    made = tile.existing
    if made is None or order.place is None or made.input["digest"] != order.place.digest:
        return False
    now, before = (sorted(digest for _, digest in named) for named in (order.neighbours, made.neighbours))
    absent = [name for name, digest in made.neighbours if digest not in now and name not in readable]
    if not absent:
        same_table = {tuple(entry) for entry in order.fields} <= {tuple(entry) for entry in made.fields}
        return now == before and same_table
    notes.append(
        f"Kept: its output was made with {text.some(absent)}, which this job lacks, and would get a seam there."
    )
    if new := [name for name, digest in order.neighbours if digest not in before]:
        notes.append(
            f"Its output lacks the present points of {text.some(new)}. Submit it with all its neighbours to mend that."
        )
    return True
