"""Cuts clouds of inputs into square patches, and puts some of those together into a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...compute.executor import Executor
from ...compute.network import network_inputs
from ...models.network import COARSEST_CELL
from ...models.network_inputs import COLUMNS, EAST, NORTH, WIDTH
from .module import CENTRES, INPUTS, Batch
from .scans import Scan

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


def patches_of(executor: Executor, scan: Scan, allowed: np.ndarray, device: torch.device) -> list[Patch]:
    inputs, cells = network_inputs(executor, scan.xyz, scan.return_number, scan.number_of_returns)
    arrays = inputs, cells, scan.classes.astype(np.int16), (allowed.sum(axis=1) > 0)[scan.classes]
    return cut_patches(*(torch.from_numpy(array).to(device) for array in arrays))


def cut_patches(inputs: Tensor, cells: Tensor, labels: Tensor, is_labelled: Tensor) -> list[Patch]:
    """Those that have labels. `cells` has each point's column and row."""
    cells = cells.long() - cells.min(0).values
    (column, row), within = (cells // SIDE).T, cells % SIDE
    keys, order = ((row * (column.max() + 1) + column) * SIDE**2 + within[:, 1] * SIDE + within[:, 0]).sort(stable=True)
    cell_keys, counts = keys.unique_consecutive(return_counts=True)
    places = torch.stack([cell_keys % SIDE, cell_keys // SIDE % SIDE], 1).int()
    _, patch_of, cells_each = (cell_keys // SIDE**2).unique_consecutive(return_inverse=True, return_counts=True)
    # A sparse survey leaves most of the finest cells empty, so the area is counted in the coarsest.
    coarse = (patch_of * SIDE**2 + places[:, 1] // COARSEST_CELL * SIDE + places[:, 0] // COARSEST_CELL).unique()
    areas = (coarse // SIDE**2).unique_consecutive(return_counts=True)[1] * COARSEST_CELL**2
    ends = counts.cumsum(0)[cells_each.cumsum(0) - 1]
    points_each, labelled = (_steps(totals) for totals in (ends, is_labelled[order].cumsum(0)[ends - 1]))
    of_points = (array[order].split(points_each.tolist()) for array in (inputs, labels))
    of_cells = (array.split(cells_each.tolist()) for array in (counts, places))
    patches = map(Patch, *of_points, *of_cells, (areas * labelled / points_each).tolist())
    return [patch for patch in patches if patch.area]


def _steps(totals: Tensor) -> Tensor:
    return totals.diff(prepend=totals.new_zeros(1))


def batch_of(patches: Sequence[Patch], random: np.random.Generator) -> tuple[Batch, Tensor]:
    """Also returns the labels of the points that it asks about. The patches are shifted, and turned or mirrored."""
    inputs, labels, counts, places = (torch.cat(arrays) for arrays in list(zip(*patches, strict=True))[:4])
    device, sizes = inputs.device, np.array([len(patch.labels) for patch in patches])

    def upload(array: np.ndarray) -> Tensor:
        """Without waiting for the GPU, which may still be at the last step."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(device, non_blocking=True) if inputs.is_cuda else tensor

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
    turned = torch.addmm(upload(-CENTRES @ turn), inputs.float(), upload(turn))
    return Batch(turned, counts, cells, shape, asked, asked_cells), labels[asked]
