"""From where the tiles lie: the task and the neighbours of each one to do, and which outputs are kept.

One rule governs it. An output has its whole halo, or it is marked with the tiles that it lacks; and an output with
right values is never redone without a halo that it has.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .. import text
from ..formats.crs import Relation
from ..formats.provenance import COPIES_COUNTED, Missing
from ..tiles.copies import SHARED
from ..tiles.footprints import are_near, sweep
from ..tiles.task import Fallback, TileTask
from .adjacency import Adjacency, find_adjacency
from .corrections import corrections_for, what_is_wrong
from .notes import NAMES, Notes
from .outputs import recorded_settings
from .plan import Plan
from .resume import History, history_of
from .seams import LEFT_OUT, LEFT_OUT_PLACELESS, Gap, Seams
from .survey import Found, PastDigests, Survey

# A remote survey is crossed in bands, so that a download can stay from its cut until it is enriched, a row later.
# Only the tiles along a band's side are downloaded twice.
ROWS_IN_SCRATCH, BAND_MARGIN = 2, 2  # one row waits while the next is downloaded; each has a tile more on either side
INPUT_CHANGED = "The output was made from another file of this name, or an earlier state of it, and is redone."
COLUMNS_CHANGED = "The output is redone with the columns of the folder's other Parquet files, to make one table."
KEPT = f"Kept, since redoing would bring a seam: the output was made with {NAMES}, which this job lacks."
KEPT_STALE = (
    f"The output lacks the present points of {NAMES}. Submit it with all its neighbours, or else with --overwrite."
)
NEW_HALO = f"The output is redone, to get its halo from {NAMES}."
NOT_COMPARED = (
    "Tiles here overlap, and the output is from a version that did not look for shared points. "
    "If the tiles have buffers, its features near the edges are wrong: run the job again with --buffered."
)
OTHER_REVISION = (
    "The output is from another version of lidar-dask, whose method differs ({names}). It is kept as it is, so the "
    "folder may hold results of both methods. To redo such outputs, add --overwrite."
)
OTHER_CRS = f"By their numbers, tiles here border {NAMES}. That is in another CRS, so they are not neighbours."
UNSCALED = (
    "The tile has no CRS, so its lengths are not corrected for the projection, as those of its neighbours are. "
    "Give it its CRS back, and run the job again."
)


@dataclass
class Layout:
    survey: Survey
    near: dict[int, dict[int, Relation]]  # for each tile, those within its reach
    tasks: dict[int, TileTask] = field(default_factory=dict)  # in the order in which to run them
    neighbours: dict[int, list[int]] = field(default_factory=dict)  # of the tiles that have a task
    kept: dict[int, list[str]] = field(default_factory=dict)  # with the neighbours that each one's output lacks
    missed: set[int] = field(default_factory=set)  # unreadable tiles beside one that is to have an output
    job_notes: list[str] = field(default_factory=list)
    notes: dict[int, list[str]] = field(default_factory=dict)


def lay_out(plan: Plan, found: Found, past_digests: PastDigests | None = None) -> Layout:
    survey = Survey(plan, found, past_digests or {})
    adjacency = (
        find_adjacency(survey, plan.settings.join_datums) if plan.settings.halo else Adjacency(survey.footprints)
    )
    return _Planner(plan, survey, adjacency).lay_out()


class _Planner:
    def __init__(self, plan: Plan, survey: Survey, adjacency: Adjacency) -> None:
        self._plan, self._survey, self._adjacency = plan, survey, adjacency
        others = [made for made in plan.other_outputs.values() if made.settings.get("halo")]
        self._seams = Seams(survey, adjacency, others) if plan.settings.halo else None
        self._under_other_names = {made.input["digest"]: made for made in others}
        self._settings = {kind: recorded_settings(plan.product, kind) for kind in {tile.format for tile in plan.tiles}}
        self._layout, self._notes = Layout(survey, adjacency.near), Notes()

    def lay_out(self) -> Layout:
        numbers = [number for number in sorted(self._survey.readable) if self._plan.tiles[number].output]
        footprints = [self._survey.footprints[number] for number in numbers]
        for place in sweep(footprints, self._plan.tiles_in_scratch / ROWS_IN_SCRATCH - BAND_MARGIN):
            self._decide(numbers[place])
        for (x, y), owners in self._adjacency.strays.items():
            self._layout.job_notes.append(
                f"{text.counted(len(owners), 'tile')} ({text.some([self._plan.tiles[n].name for n in owners])}) each "
                f"have a stray point at ({x:.10g}, {y:.10g}), as a record of zeros gives. Those points do not make the "
                "tiles neighbours, and their own features mean nothing."
            )
        self._layout.notes = self._notes.by_tile()
        return self._layout

    def _decide(self, number: int) -> None:
        """Gives the tile a task, or keeps its output."""
        survey, tile, near = self._survey, self._plan.tiles[number], self._adjacency.near.get(number, {})
        neighbours = [other for other in near if near[other] == Relation.SAME and other in survey.named]
        neighbours.sort(key=lambda other: (survey.named[other]["name"], survey.named[other]["digest"]))
        gaps = self._seams.gaps(number) if self._seams else []
        self._layout.missed.update(g.number for g in gaps if g.number is not None and g.number not in survey.readable)
        location = survey.locations.get(number)
        known = tile.previous or (self._under_other_names.get(location.digest) if location else None)
        barred = {other for other in near if near[other] in (Relation.OTHER_DATUM, Relation.OTHER_UNITS)}
        recipe, wanted = self._plan.product.recipe, neighbours
        if known and known.revisions != recipe.revisions:  # a step that now reaches further is no reason to redo it
            wanted = [n for n in neighbours if are_near(survey.footprints[number], survey.footprints[n], recipe.reach)]
        history = history_of(survey, number, known if self._seams else None, wanted, barred)
        self._note_frames(number, neighbours)
        if not self._has_right_values(number):
            self._add_task(number, neighbours, gaps + _left_out(history.absent + history.still_missing), None)
        elif history.absent or not self._is_outdated(number, history, gaps):
            self._keep(number, neighbours, history, gaps)
        else:
            needed = [*history.used, *(history.gained if history.superseded else [])]
            fallback = Fallback({other["digest"] for other in needed}, _marks(history, gaps))
            self._add_task(number, neighbours, gaps + _left_out(history.still_missing), fallback)

    def _is_outdated(self, number: int, history: History, gaps: list[Gap]) -> bool:
        """Whether this job can make a better output than the present one, whose values are right."""
        tile = self._plan.tiles[number]
        assert tile.existing is not None
        if columns_changed := tile.existing.fields != self._plan.fields:
            self._notes.add(number, COLUMNS_CHANGED)
        if history.gained:
            self._notes.add(number, NEW_HALO, [other["name"] for other in history.gained])
        now_buffered = self._plan.settings.buffered and not tile.existing.settings.get("buffered")
        mended = not set(tile.existing.missing) <= set(_marks(history, gaps))
        return bool(columns_changed or history.gained or history.superseded or mended or now_buffered)

    def _keep(self, number: int, neighbours: list[int], history: History, gaps: list[Gap]) -> None:
        made = self._plan.tiles[number].existing
        assert made is not None
        self._layout.kept[number] = _marks(history, gaps)
        self._note_gaps(number, _lacking(history, gaps))
        if history.absent:
            self._notes.add(number, KEPT, [other.name for other in history.absent])
        if history.gained:
            self._notes.add(number, KEPT_STALE, [other["name"] for other in history.gained])
        revisions = self._plan.product.recipe.revisions
        if changed := [step for step, _ in made.revisions.items() ^ revisions.items()]:
            self._notes.add(number, OTHER_REVISION, changed)
        if made.copies == COPIES_COUNTED:
            self._notes.add(number, SHARED)
        elif not made.copies and self._may_hold_copies(number, neighbours):
            self._notes.add(number, NOT_COMPARED)

    def _may_hold_copies(self, number: int, neighbours: list[int]) -> bool:
        return not self._plan.settings.buffered and self._adjacency.has_overlap([number, *neighbours])

    def _has_right_values(self, number: int) -> bool:
        """Whether the tile has an output that may be kept, its halo aside."""
        made = self._plan.tiles[number].existing
        if made is None:
            return False
        if made.input["digest"] != self._survey.locations[number].digest:
            self._notes.add(number, INPUT_CHANGED)
            return False
        if wrong := what_is_wrong(self._survey, number, made):
            self._notes.add(number, f"An earlier version of lidar-dask got the output wrong, so it is redone: {wrong}.")
        return wrong is None

    def _add_task(self, number: int, neighbours: list[int], gaps: list[Gap], fallback: Fallback | None) -> None:
        plan, tile = self._plan, self._plan.tiles[number]
        assert tile.output is not None
        if plan.settings.overwrite:  # the one way to be rid of a mark that was only a guess
            gaps = [gap for gap in gaps if gap.missing.box or gap.number is not None]
        self._note_gaps(number, gaps)
        self._layout.neighbours[number] = neighbours
        self._layout.tasks[number] = TileTask(
            path=tile.path,
            name=tile.name,
            output=tile.output,
            format=tile.format,
            settings=self._settings[tile.format],
            output_of=plan.product.output,
            location=self._survey.locations.get(number),
            neighbours=[self._survey.named[other] for other in neighbours],
            missing=[gap.missing for gap in _distinct(gaps)],
            fields=plan.fields,
            halo_footprint=self._adjacency.halo_footprints[number],
            corrections=corrections_for(self._survey, number, neighbours),
            overlaps=self._may_hold_copies(number, neighbours),
            fallback=fallback,
            job=plan.id,
        )

    def _note_gaps(self, number: int, gaps: list[Gap]) -> None:
        for gap in _distinct(gaps):
            self._notes.add(number, gap.note, [gap.subject])

    def _note_frames(self, number: int, neighbours: list[int]) -> None:
        tiles, placements = self._plan.tiles, self._survey.placements
        crs = tiles[number].crs
        for note in tiles[number].notes:
            self._notes.add(number, note)
        for other, relation in self._adjacency.near.get(number, {}).items():
            if relation == Relation.OTHER_CRS:
                self._notes.add(number, OTHER_CRS, [tiles[other].name])
        for other in neighbours:
            if crs.has_other_vertical_datum(tiles[other].crs):
                datums = " and ".join(sorted([crs.vertical_datum, tiles[other].crs.vertical_datum]))
                self._notes.add(
                    number,
                    f"Neighbouring tiles have their heights in different vertical datums, {datums}, so features near "
                    "their border may be wrong. Convert them to one datum, for instance with PDAL.",
                )
            if crs.projection_wkt is None and placements[other].is_scaled:
                self._notes.add(number, UNSCALED)


def _lacking(history: History, gaps: list[Gap]) -> list[Gap]:
    """The gaps that the present output has too."""
    return [gap for gap in gaps if not history.has_halo_from(gap.missing)] + _left_out(history.still_missing)


def _marks(history: History, gaps: list[Gap]) -> list[str]:
    """The names of all tiles that the present output lacks a halo from."""
    return sorted(
        {*(gap.missing.name for gap in _lacking(history, gaps)), *(other["name"] for other in history.gained)}
    )


def _left_out(missing: Iterable[Missing]) -> list[Gap]:
    return [Gap(other, LEFT_OUT if other.box else LEFT_OUT_PLACELESS, other.name) for other in missing]


def _distinct(gaps: list[Gap]) -> list[Gap]:
    """By name. Of several for one name the first stands, which is what this job has found itself."""
    return sorted({gap.missing.name: gap for gap in reversed(gaps)}.values(), key=lambda gap: gap.missing.name)
