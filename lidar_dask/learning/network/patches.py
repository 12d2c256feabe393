"""Cuts clouds of inputs into square patches, and puts some of those together into a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...models.network import COARSEST_CELL
from ...models.network_inputs import COLUMNS, EAST, NORTH, WIDTH
from .module import INPUTS, Batch

SIDE = 72  # cells
RASTER_SIDE = SIDE + COARSEST_CELL  # so that a patch can lie anywhere on the coarsest cells
ASKED = 2048  # points of each patch in a batch, so that a sparse survey counts as much as a dense one
EASTWARD, NORTHWARD = (
    [*(at for at, (name, _) in enumerate(COLUMNS) if name.startswith(normal)), offset]
    for normal, offset in (("normal_x", EAST), ("normal_y", NORTH))
)


class Patch(NamedTuple):
    """Its points are sorted by their cells."""

    inputs: Tensor  # uint8
    labels: Tensor  # int16
    counts: Tensor  # of the points in each cell that has any
    places: Tensor  # of those cells: the column and the row
    area: float  # in square metres, of which it has labels


def cut_patches(inputs: Tensor, cells: Tensor, labels: Tensor, is_labelled: Tensor) -> list[Patch]:
    """Those that have labels. `cells` has each point's column and row."""
    cells = cells.long() - cells.min(0).values
    (column, row), within = (cells // SIDE).T, cells % SIDE
    keys, order = ((row * (column.max() + 1) + column) * SIDE**2 + within[:, 1] * SIDE + within[:, 0]).sort(stable=True)
    cell_keys, counts = keys.unique_consecutive(return_counts=True)
    places = torch.stack([cell_keys % SIDE, cell_keys // SIDE % SIDE], 1).int()
    cells_each = (cell_keys // SIDE**2).unique_consecutive(return_counts=True)[1].tolist()
    _, patch_of, points_each = (keys // SIDE**2).unique_consecutive(return_inverse=True, return_counts=True)
    shares = (torch.bincount(patch_of, is_labelled[order].float()) / points_each).tolist()
    of_points = (array[order].split(points_each.tolist()) for array in (inputs, labels))
    patches = zip(*of_points, counts.split(cells_each), places.split(cells_each), shares, strict=True)
    return [Patch(*arrays, share * _covered(arrays[-1])) for *arrays, share in patches if share]


def _covered(places: Tensor) -> float:
    """In square metres. It counts the coarsest cells, since a sparse survey leaves most of the finest empty."""
    column, row = (places // COARSEST_CELL).T
    return len((row * SIDE + column).unique()) * COARSEST_CELL**2


def batch_of(patches: Sequence[Patch], random: np.random.Generator) -> tuple[Batch, Tensor]:
    """Also returns the labels of the points that it asks about. The patches are shifted, and turned or mirrored."""
    inputs, labels, counts, places = (torch.cat(arrays) for arrays in list(zip(*patches, strict=True))[:4])
    device, sizes = inputs.device, np.array([len(patch.labels) for patch in patches])

    def upload(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device, non_blocking=True)

    turn = np.eye(WIDTH, dtype=np.float32) * np.float32(INPUTS.step)
    for axis, columns in enumerate((EASTWARD, NORTHWARD)):
        if random.random() < 0.5:
            turn[:, columns] *= -1
            places[:, axis] = SIDE - 1 - places[:, axis]
    if random.random() < 0.5:
        turn[:, EASTWARD + NORTHWARD] = turn[:, NORTHWARD + EASTWARD]
        places = places.flip(1)
    east, north = random.integers(0, COARSEST_CELL, (2, len(patches)))
    corners = (np.arange(len(patches)) * RASTER_SIDE + north) * RASTER_SIDE + east
    cells_each = upload(np.array([len(patch.counts) for patch in patches]))
    cells = upload(corners).repeat_interleave(cells_each, output_size=len(counts))
    cells += places[:, 1] * RASTER_SIDE + places[:, 0]
    asked = upload((sizes.cumsum() - sizes + random.integers(0, sizes, (ASKED, len(patches)))).T.ravel())
    asked_cells = cells[torch.searchsorted(counts.cumsum(0), asked, right=True)]
    shape = len(patches), RASTER_SIDE, RASTER_SIDE
    return Batch((inputs.float() - INPUTS.zero) @ upload(turn), counts, cells, shape, asked, asked_cells), labels[asked]
