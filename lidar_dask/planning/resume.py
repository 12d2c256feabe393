"""What a tile's earlier output knew of its surroundings, set against what this job has."""

from dataclasses import dataclass

from ..formats.provenance import COPIES_COUNTED, Missing, Neighbour, Provenance
from ..tiles.footprints import are_near, covered_share
from .corrections import has_wrong_units
from .survey import WHOLLY, Survey, names_and_digests


@dataclass(frozen=True)
class History:
    used: list[Neighbour]  # the output has their halos
    absent: list[Missing]  # those of them that this job cannot give again
    superseded: bool  # whether any of them has since been changed or replaced
    gained: list[Neighbour]  # this job's neighbours that the output has no halo from
    still_missing: list[Missing]  # its marks that this job does not mend

    def has_halo_from(self, other: Missing) -> bool:
        """Whether the output has a halo from that tile, under its present name or an earlier one."""
        boxes = [old.box for old in self.absent if old.box]
        namesakes = [old["box"] for old in self.used if old["name"] == other.name]
        if other.box is None:
            return bool(namesakes)
        return are_near(namesakes, [other.box], 0) or covered_share([other.box], boxes) >= WHOLLY


def history_of(
    survey: Survey, number: int, made: Provenance | None, neighbours: list[int], barred: set[int]
) -> History:
    """`barred` are the tiles within reach that this job does not take as neighbours, though they may be."""
    tile, now = survey.tiles[number], [survey.named[other] for other in neighbours]
    if made is None:
        return History([], [], False, now, [])
    digest = survey.locations[number].digest if number in survey.locations else ""
    same_input, used_digests = made.input["digest"] == digest, {old["digest"] for old in made.neighbors}
    # If the output counted copies twice, a neighbour that another one covers is meant to be left out now.
    before = {digest, *([] if made.copies == COPIES_COUNTED else names_and_digests(made.neighbors))}

    def still_near(name: str, box: list[float] | None) -> list[Missing]:
        """A box is only the largest part of a tile. So a neighbour is dropped only if this tile has moved away."""
        if has_wrong_units(tile, made):
            return [Missing(name, None)]
        near = same_input or box is None or are_near(survey.footprints[number], [box, *made.footprint], survey.reach)
        return [Missing(name, box)] if near else []

    absent, superseded = [], False
    for old in made.neighbors:
        if old["digest"] in survey.by_digest:
            absent += still_near(old["name"], old["box"]) if survey.by_digest[old["digest"]] in barred else []
        elif survey.stands_in_for(old["name"], old["digest"], old["box"], number, before):
            superseded = True
        else:
            absent += still_near(old["name"], old["box"])
    barred_names = {survey.tiles[other].name for other in barred}
    unmended = [
        mark
        for mark in made.lacks
        if mark.name in barred_names or not survey.stands_in_for(mark.name, None, mark.box, number, before)
    ]
    return History(
        used=made.neighbors,
        absent=absent,
        superseded=superseded,
        gained=[other for other in now if other["digest"] not in used_digests],
        still_missing=[near for mark in unmended for near in still_near(*mark)],
    )
