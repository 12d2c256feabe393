"""An output has its whole halo or is marked, and is never traded for a worse one. Tried on the planning alone."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pytest

from lidar_dask.formats.provenance import Provenance
from lidar_dask.planning.layout import lay_out
from lidar_dask.planning.plan import Plan
from lidar_dask.planning.tile import PlannedTile
from lidar_dask.products.features import Features
from lidar_dask.spec.settings import Settings
from lidar_dask.tiles.location import Location

SIDE, CELLS = 100, list(itertools.product(range(4), range(2)))
# Footprints within a cell of side 1. The largest box of each but the first is out of reach of some neighbours.
SHAPES = {
    "whole": [[0, 0, 1, 1]],
    "L-shaped": [[0, 0, 0.4, 1], [0.4, 0, 1, 0.2]],
    "around a lake": [[0, 0, 0.6, 1], [0.95, 0, 1, 1]],
    "diagonal": [[0, 0, 0.3, 0.3], [0.3, 0.3, 0.7, 0.7], [0.7, 0.7, 1, 1]],
    "stray": [[0.2, 0.2, 0.8, 0.8], [1, 0.5, 1, 0.5]],
    "shrunk": [[0.7, 0, 1, 0.2]],
    "shrunk to a strip": [[0, 0, 0.15, 1]],
}
REACH = 10


@dataclass(frozen=True)
class File:
    path: str
    cell: tuple
    digest: str
    shape: str = "whole"
    damage: str = ""  # "cut" leaves the header's bounds, and "wiped" nothing

    @property
    def name(self):
        return self.path.rpartition("/")[2]

    @property
    def footprint(self):
        return (SIDE * np.tile(self.cell, 2) + (SIDE - 0.01) * np.array(SHAPES[self.shape])).tolist()

    @property
    def box(self):
        corners = np.reshape(self.footprint, (-1, 2))
        return [*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()]


def beside(one, other):
    gaps = (max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3]) for a in one.footprint for b in other.footprint)
    return one.cell != other.cell and min(gaps) <= REACH


class World:
    """A survey's files and an output folder, in which a job does just what its layout says."""

    def __init__(self, seed, shapes, renames):
        self.shapes, self.renames, self.past_digests = shapes, renames, defaultdict(set)
        self.rng, self.serial = np.random.default_rng(seed), itertools.count()
        self.files, self.outputs, self.file_of = {}, {}, {}
        for cell in CELLS[:6]:
            self.put(cell)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def new_file(self, path, cell):
        file = File(path, cell, f"digest{next(self.serial)}", self.pick(self.shapes))
        self.file_of[file.digest] = file
        return file

    def new_path(self, cell):
        return f"/survey/{next(self.serial) if self.renames else cell}.laz"

    def put(self, cell):
        """Adds a tile, or edits the one that is there."""
        old = self.files.get(cell)
        self.files[cell] = self.new_file(old.path if old else self.new_path(cell), cell)

    def change(self):
        cell, action = self.pick(CELLS), self.pick(["put", "put", "remove", "rename", "cut", "wiped", "mend", "mend"])
        if action == "put":
            self.put(cell)
        elif action == "mend":
            self.files = {cell: replace(file, damage="") for cell, file in self.files.items()}
        elif cell in self.files:
            file = self.files.pop(cell)
            if action != "remove":
                changes = {"path": self.new_path(cell)} if action == "rename" else {"damage": action}
                self.files[cell] = replace(file, **changes)

    def run(self, tiles, context, overwrite):
        """Returns each readable tile's marks and notes, as the report would give them."""
        files, planned = [*tiles, *context], []
        for file in files:
            own = file in tiles and not file.damage
            previous = self.outputs.get(file.name) if own else None
            planned.append(
                PlannedTile(
                    file.path,
                    context=file not in tiles,
                    output=file.name if own else None,
                    format="laz",
                    claimed_box=None if file.damage == "wiped" else file.box,
                    previous=previous,
                    existing=None if overwrite else previous,
                    error=file.damage or None,
                )
            )
        others = {name: made for name, made in self.outputs.items() if name not in {tile.output for tile in planned}}
        plan = Plan(Features(Settings(overwrite=overwrite)), "/out", planned, 0, other_outputs=others)
        layout = lay_out(
            plan,
            {n: Location(file.digest, file.footprint) for n, file in enumerate(files) if not file.damage},
            self.past_digests,
        )
        for file in files if len(self.shapes) > 1 else ():  # tiles that stay in place are known without the cache
            self.past_digests[file.path] |= set() if file.damage else {file.digest}
        marks = dict(layout.kept)
        for number, task in layout.tasks.items():
            marks[number] = [other.name for other in task.missing]
            source, boxes = {"name": task.name, "digest": task.location.digest}, [other.box for other in task.missing]
            self.outputs[task.name] = Provenance(
                task.settings, source, task.location.footprint, task.neighbours, marks[number], "", missing_boxes=boxes
            )
        assert sorted(marks) == [n for n, file in enumerate(tiles) if not file.damage]
        return {files[number]: (own, layout.notes.get(number, [])) for number, own in marks.items()}, set(layout.tasks)

    def halo_cells(self, made):
        return {self.file_of[other["digest"]].cell for other in made.neighbors}


@pytest.mark.parametrize(("shapes", "renames"), [(["whole"], True), (list(SHAPES), False), (list(SHAPES), True)])
@pytest.mark.parametrize("seed", [*range(25), *(pytest.param(n, marks=pytest.mark.slow) for n in range(25, 150))])
def test_random_histories(seed, shapes, renames):
    world = World(seed, shapes, renames)
    for _ in range(14):
        for _ in range(world.rng.integers(3)):
            world.change()
        roles = world.rng.choice(3, len(world.files), p=world.pick([(1, 0, 0), (0.5, 0.2, 0.3), (0.3, 0, 0.7)]))
        tiles, context = (
            [f for f, own in zip(world.files.values(), roles, strict=True) if own == role] for role in (0, 1)
        )
        if not tiles:
            continue
        if world.rng.random() < 0.3:  # a namesake from another survey
            context.append(world.new_file(f"/other/{world.pick(list(world.files.values())).name}", (50, 50)))
        before, overwrite = dict(world.outputs), world.rng.random() < 0.15
        results, _ = world.run(tiles, context, overwrite)

        for file, (marks, notes) in results.items():
            made, old = world.outputs[file.name], before.get(file.name)
            latest = {other.cell: other for other in world.file_of.values()}  # also of tiles that were removed
            known = [other for other in tiles + context if other.damage != "wiped" or other.name not in before]
            known += [world.file_of[other.input["digest"]] for other in before.values()]
            known += [world.file_of[other["digest"]] for other in old.neighbors] if old else []
            known += [latest[box[0] // SIDE, box[1] // SIDE] for box in old.missing_boxes if box] if old else []
            needed = {other.cell for other in known if beside(other, file) and beside(latest[other.cell], file)}
            seams = needed - world.halo_cells(made)
            assert not seams or (marks and notes), (file, seams)
            assert made.input["digest"] == file.digest
            assert not seams or made is old or made.missing
            if old and old.input["digest"] == file.digest and not overwrite:
                still_beside = {cell for cell in world.halo_cells(old) if beside(latest[cell], file)}
                assert still_beside <= world.halo_cells(made), "a halo was lost"

    for cell in CELLS:  # with everything there and sound, one run mends it all, and a second does nothing
        if cell not in world.files or world.files[cell].damage:
            world.put(cell)
    tiles = list(world.files.values())
    world.run(tiles, [], False)
    results, redone = world.run(tiles, [], False)
    for file in tiles:
        if renames and len(shapes) > 1 and any("lacks" in note for note in results[file][1]):
            continue  # a neighbour with a new name and another shape cannot be told from one that is missing
        present = {other.digest for other in tiles if beside(other, file)}
        assert {other["digest"] for other in world.outputs[file.name].neighbors} == present
        assert all(box is None for box in world.outputs[file.name].missing_boxes)
    assert not redone


def test_stray_points_at_one_spot_link_nothing():
    def layout_of(stray):
        cells = list(itertools.product(range(10, 30), range(10, 20)))
        tiles = [PlannedTile(f"/{i}.laz", False, f"/out/{i}.laz", "laz") for i in range(len(cells))]
        found = {i: Location(str(i), [File("", cell, "").box, *stray]) for i, cell in enumerate(cells)}
        return lay_out(Plan(Features(Settings()), "/out", tiles, 0), found)

    clean, zeroed, within = layout_of([]), layout_of([[0.0] * 4]), layout_of([[1550.0] * 4])
    assert zeroed.neighbours == clean.neighbours and "200 tiles (0.laz" in zeroed.job_notes[0]
    rounded = [[0.003, -0.002] * 2]
    assert layout_of(rounded).job_notes == zeroed.job_notes
    assert [task.halo_footprint for task in zeroed.tasks.values()] == [t.halo_footprint for t in clean.tasks.values()]
    assert len(within.neighbours[55]) == 199 and len(within.neighbours[0]) == 4  # they do change that tile's features
