"""A made-up survey: hills, trees, roofs and lakes."""

import numpy as np

ALL_PRODUCTS = ("dtm", "dsm", "chm", "density", "ground_density", "class", "p5", "p50", "p99", "mean", "sd", "cover")
CORNER = np.array([651_000.0, 6_861_000.0, 0.0])


def landscape(seed, side=120.0, count=9000, step=0.001):
    """Coordinates on a grid of that step, classes and return numbers."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, side, (count, 2))
    terrain = 40 + 6 * np.sin(xy[:, 0] / 17) * np.cos(xy[:, 1] / 23) + rng.normal(0, 0.05, count)
    classes = rng.choice([1, 2, 2, 2, 5, 5, 9], count).astype(np.uint8)
    kept = np.ones(count, bool)
    for centre, radius in zip(rng.uniform(0, side, (4, 2)), rng.uniform(0.05, 0.22, 4) * side, strict=True):
        kept &= np.hypot(*(xy - centre).T) > radius
    for centre in rng.uniform(0, side, (3, 2)):
        classes[(np.abs(xy - centre) < 0.08 * side).all(axis=1)] = 6
    z = terrain + np.select(
        [classes == 1, classes == 5, classes == 6], [rng.normal(0, 1, count), rng.uniform(1, 25, count), 9]
    )
    xyz = np.round(np.column_stack([xy, z]) / step) * step + CORNER
    return xyz[kept], classes[kept], rng.integers(1, 4, count).astype(np.uint8)[kept]
