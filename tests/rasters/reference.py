"""The formulas of docs/raster-features.md in float64 and metres, a cell at a time. It shares no code with them."""

from collections import defaultdict
from itertools import product

import numpy as np

NEIGHBOURS = [(1, 0), (0, 1), (1, 1), (-1, 1), (-1, 0), (0, -1), (-1, -1), (1, -1)]  # ties go to the first


def window(cell, side):
    return product(*(range(at - side // 2, at + side // 2 + 1) for at in cell))


class Reference:
    """It is told the ground filter's results: for each point, and by (x, y) of the cell for `surface`."""

    def __init__(self, xyz, multiple, is_ground, height, tolerance, surface):
        self.xyz, self.multiple, self.is_ground = xyz, multiple, is_ground
        self.height, self.tolerance, self.surface = height, tolerance, surface
        self.rows = defaultdict(list)
        for row, (x, y) in enumerate(np.floor(xyz[:, :2]).astype(int).tolist()):
            self.rows[x, y].append(row)

    def over_windows(self, side, summary):
        places, values = np.floor(self.xyz[:, :2]).T.copy(), np.empty(len(self.xyz))
        for (x, y), rows in self.rows.items():
            values[rows] = summary((abs(places[0] - x) < side / 2) & (abs(places[1] - y) < side / 2))
        return values

    def share(self, side, marked, among=True):
        return self.over_windows(side, lambda near: (near & among & marked).sum() / max((near & among).sum(), 1))

    def roof_planes(self):
        """For each roof cell, a point of its plane and the slopes."""
        lowest = {
            cell: min(self.xyz[rows].tolist(), key=lambda p: (p[2], p[0], p[1])) for cell, rows in self.rows.items()
        }
        raised = {
            cell
            for cell, rows in self.rows.items()
            if not self.is_ground[rows].any() and lowest[cell][2] - self.surface(cell) > 1.5
        }
        planes = {}
        for cell in raised:
            near = [other for other in window(cell, 3) if other in raised]
            points = np.array([lowest[other] for other in near])
            weights = (2 - abs(np.array(near) - cell)).prod(axis=1)
            mean, covariance = np.average(points, 0, weights), np.cov(points.T, aweights=weights, ddof=0)
            damping = 0.01 + 0.02 * np.sum((mean[:2] - cell - 0.5) ** 2)
            slopes = np.linalg.solve(covariance[:2, :2] + damping * np.eye(2), covariance[:2, 2])
            if len(near) >= 6 and np.average(((points - mean) @ [*slopes, -1]) ** 2, weights=weights) < 0.05**2:
                planes[cell] = mean, slopes
        return planes

    def height_above_roof(self):
        def above(points, plane):
            return (points - plane[0]) @ [*-plane[1], 1]

        planes = self.roof_planes()
        for _ in range(3):
            taken = {}
            for x, y in {other for cell in planes for other in window(cell, 3)} - planes.keys():
                top = self.xyz[self.rows[x, y], 2].max() if (x, y) in self.rows else self.surface((x, y))
                offers = [planes[x + dx, y + dy] for dx, dy in NEIGHBOURS if (x + dx, y + dy) in planes]
                taken[x, y] = offers[np.argmin([abs(above([x + 0.5, y + 0.5, top], plane)) for plane in offers])]
            planes |= taken
        heights = np.full(len(self.xyz), np.nan)
        for cell in planes.keys() & self.rows.keys():
            heights[self.rows[cell]] = above(self.xyz[self.rows[cell]], planes[cell])
        return heights

    def features(self):
        z, above_roof = self.xyz[:, 2], self.height_above_roof()
        return {
            **{f"above_lowest_{s}m": z - self.over_windows(s, lambda near: z[near].min()) for s in (1, 3, 9, 27)},
            **{f"below_highest_{s}m": self.over_windows(s, lambda near: z[near].max()) - z for s in (1, 3, 9, 27)},
            **{f"multiple_returns_{s}m": self.share(s, self.multiple) for s in (1, 3, 9)},
            "height_above_surface": self.height,
            "object_height": self.height * ~self.is_ground,
            "height_in_tolerances": self.height / self.tolerance,
            **{f"ground_share_{s}m": self.share(s, self.is_ground) for s in (1, 3)},
            "height_above_roof": above_roof,
            **{f"roof_share_{s}m": self.share(s, abs(above_roof) < 0.2, ~self.is_ground) for s in (3, 9)},
        }
