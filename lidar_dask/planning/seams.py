"""The tiles that lie beside a tile of the job and can give it no halo, each with the cure."""

from collections import defaultdict
from typing import NamedTuple

from ..formats.crs import Relation
from ..formats.crs.decision import ASSUMED
from ..formats.provenance import Missing, Provenance
from ..spec.units import units_name
from ..tiles.footprints import borders, covered_share, grown, main_box
from .adjacency import Adjacency
from .notes import NAMES
from .survey import WHOLLY, Survey, names_and_digests

UNREADABLE = f"The halo from {NAMES} is missing, since that cannot be read. Mend it, and run the job again."
PLACELESS = (
    f"Nothing says where {NAMES} lies, and that cannot be read, so tiles at an edge may lack its halo. "
    "Mend it, and run the job again."
)
LEFT_OUT = (
    f"The halo from {NAMES} is missing, since this job lacks that. "
    "Run the job again with it among the tiles, or as --context."
)
LEFT_OUT_PLACELESS = (
    f"The output may lack a halo from {NAMES}, whose place was not known, and which this job lacks. "
    "Run the job again with it or, if it is gone for good, with --overwrite."
)
OTHER_DATUM = (
    "{crs} are one projection on different datums, so tiles in them are not neighbours. If they are "
    "realisations of one datum, and line up well enough, run the job again with --join-datums."
)
OTHER_UNITS = (
    f"{NAMES} has no CRS and is taken for metres, but by its numbers it borders tiles in {{units}}. If it is in those "
    "units too, its features are wrong: give it its CRS back, or run the job again with --units {units} --overwrite."
)


class Gap(NamedTuple):
    missing: Missing
    note: str
    subject: str  # the name that the note is about
    number: int | None = None  # if the tile is in the job


class Seams:
    def __init__(self, survey: Survey, adjacency: Adjacency, other_outputs: list[Provenance]) -> None:
        self._survey, self._adjacency = survey, adjacency
        self._left_out = self._find_left_out(other_outputs)

    def gaps(self, number: int) -> list[Gap]:
        survey, near = self._survey, self._adjacency.near.get(number, {})
        gaps = [
            Gap(self._missing(other, relation), *self._cause(number, other, relation), other)
            for other, relation in near.items()
            if relation != Relation.OTHER_CRS and (relation != Relation.SAME or other not in survey.readable)
        ]
        if survey.placeless and self._is_at_an_edge(number):
            gaps += [Gap(survey.as_missing(n), PLACELESS, survey.tiles[n].name, n) for n in survey.placeless]
        named = {gap.missing.name for gap in gaps if gap.number not in survey.readable}
        left_out = (other for other in self._left_out.get(number, ()) if other.name not in named)
        return gaps + [Gap(other, LEFT_OUT, other.name) for other in left_out]

    def _missing(self, number: int, relation: Relation) -> Missing:
        """Where units are in doubt, so is the box."""
        missing = self._survey.as_missing(number)
        return missing._replace(box=None) if relation == Relation.OTHER_UNITS else missing

    def _cause(self, number: int, other: int, relation: Relation) -> tuple[str, str]:
        """The note, and the name that it is about."""
        tiles = [self._survey.tiles[number], self._survey.tiles[other]]
        if other not in self._survey.readable:
            return UNREADABLE, tiles[1].name
        if relation == Relation.OTHER_DATUM:
            names = " and ".join(sorted(tile.crs.identity.name for tile in tiles))
            return OTHER_DATUM.replace("{crs}", names), tiles[1].name
        declared, assumed = sorted(tiles, key=lambda tile: tile.crs.source == ASSUMED)
        return OTHER_UNITS.replace("{units}", units_name(declared.crs.unit[0], declared.crs.unit[2])), assumed.name

    def _is_at_an_edge(self, number: int) -> bool:
        survey, footprint = self._survey, self._adjacency.halo_footprints[number]
        around = [box for other in (number, *self._adjacency.near.get(number, ())) for box in survey.footprints[other]]
        return bool(footprint) and covered_share(grown(footprint, survey.reach), around) < WHOLLY

    def _find_left_out(self, outputs: list[Provenance]) -> dict[int, list[Missing]]:
        """The output folder shows tiles that exist, though the job was not given them."""
        survey, count = self._survey, len(self._survey.tiles)
        outputs = [made for made in outputs if made.footprint and made.input["digest"] not in survey.by_digest]
        places = [made.footprint for made in outputs]
        found = defaultdict(list)
        for number, other in borders(self._adjacency.halo_footprints + places, survey.reach).tolist() if places else ():
            if number < count <= other:
                made = outputs[other - count]
                box, coexisted = main_box(made.footprint), names_and_digests(made.neighbors)
                if not survey.stands_in_for(made.input["name"], made.input["digest"], box, number, coexisted):
                    found[number].append(Missing(made.input["name"], box))
        return found
