"""Whether an output that has this job's settings is still good, now that the job's tiles are located."""

from dataclasses import replace

from .. import text
from ..formats.provenance import Neighbour
from ..tiles.footprints import covers
from ..tiles.task import TileTask
from .tile import PlannedTile


def new_neighbours(tile: PlannedTile, task: TileTask) -> list[Neighbour]:
    before = {other["digest"] for other in tile.old_neighbours}
    return [other for other in task.neighbours if other["digest"] not in before]


def absent_neighbours(tile: PlannedTile, task: TileTask, readable_names: set[str]) -> list[Neighbour]:
    """Those that the tile's present output was made with, and that no tile of this job replaces."""
    now = {other["digest"] for other in task.neighbours}
    gone = [old for old in tile.old_neighbours if old["digest"] not in now]
    new_boxes = [other["box"] for other in new_neighbours(tile, task)] if gone else []

    def is_replaced(old: Neighbour) -> bool:
        """By a tile of its name, or by new ones that cover its place."""
        return (old["name"] in readable_names and old["name"] != tile.name) or covers(new_boxes, old["box"])

    return [old for old in gone if not is_replaced(old)]


def task_if_outdated(tile: PlannedTile, task: TileTask, absent: list[Neighbour], notes: list[str]) -> TileTask | None:
    """The task that replaces the tile's output, or None if that stays. Adds to the tile's `notes`."""
    made = tile.existing
    assert made is not None and task.location is not None
    if made.input["digest"] != task.location.digest:
        notes.append("Its output was made from another file of this name, or an earlier state of it, and is redone.")
        return task
    if absent:
        names = text.some([old["name"] for old in absent])
        notes.append(f"Kept: its output was made with {names}, which this job lacks, and would get a seam.")
        if new := new_neighbours(tile, task):
            notes.append(
                f"Its output lacks the present points of {text.some([other['name'] for other in new])}. "
                "Submit it with all its neighbours, or with --overwrite."
            )
        return None
    now, before = (sorted(other["digest"] for other in own) for own in (task.neighbours, made.neighbors))
    if now == before and task.fields == made.fields:
        return None
    return replace(task, relies_on=[other["name"] for other in made.neighbors])
