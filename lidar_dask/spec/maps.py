"""The rasters that a job can make, and the grid that they lie on. docs/rasters.md defines them."""

import math
import re
from dataclasses import dataclass

from .grid import Triple
from .units import METRES_PER_UNIT, same_unit

# Rasters are computed on one grid of whole steps, the same for every tile whatever its scales and offsets. It holds
# the usual scales exactly: 0.01, 0.001, 0.00025 and 0.0001.
STEPS = 20_000  # in a unit of the CRS
DEFAULT_OUTPUT, GROUND_CLASSES = "maps", (2, 9)
NOT_FOR_RASTER = (
    *("features", "k", "radius", "search", "format", "fields", "precision", "chunk_size", "batch_size"),
    *("model", "keep_classes", "into", "confidence", "noise", "withhold_noise", "keep_ground", "vegetation_heights"),
)
CENTRES = "centres"  # in place of the grid's origin: cells have their centres on multiples of their size
MAX_GAP = 200.0  # metres across the widest circle of a triangle that counts, by default
COVER_HEIGHT = 2.0  # metres
FILL_ROUNDS = 2  # each reaches one cell further
NARROW_VOID = 24.0  # metres. Ground further away than this matters only on the shore of a wider void


@dataclass(frozen=True)
class Layer:
    name: str
    unit: str = "z"  # "z" stands for the unit of the survey's heights
    uses_ground: bool = True
    uses_heights: bool = True  # of every point above the TIN
    field: str | None = None  # of a point's record

    @property
    def uses_tin(self) -> bool:
        return self.uses_heights or self.name == "dtm"

    @property
    def uses_min_height(self) -> bool:
        return self.name in ("mean", "sd") or percentile_of(self.name) is not None

    @property
    def can_be_filled(self) -> bool:
        return self.name in ("dsm", "chm")


LAYERS = {
    layer.name: layer
    for layer in (
        Layer("dtm", uses_heights=False),
        Layer("dsm", uses_ground=False, uses_heights=False),
        Layer("chm"),
        Layer("density", "1/m2", uses_ground=False, uses_heights=False),
        Layer("ground_density", "1/m2", uses_heights=False),
        Layer("class", "", uses_ground=False, uses_heights=False, field="classification"),
        Layer("mean"),
        Layer("sd"),
        Layer("cover", "", field="return_number"),
        *(Layer(f"p{rank}") for rank in range(1, 100)),
    )
}


def percentile_of(name: str) -> int | None:
    return int(name[1:]) if re.fullmatch(r"p\d+", name) else None


def split_length(length: str) -> tuple[float, bool]:
    """The number of a length such as 0.5 or 3ft, and whether it is in feet."""
    return float(length.removesuffix("ft").removesuffix("m")), length.endswith("ft")


@dataclass(frozen=True)
class Grid:
    """A column of cells holds the steps from `shift + column * cell` up to the next column. So does a row."""

    cell: int  # an even number of steps, so that its centre is on one
    shift: tuple[int, int]
    unit: Triple  # in metres

    def steps(self, metres: float, axis: int = 0) -> float:
        """Rounded a little, so that a length that should be whole is."""
        return round(metres / self.unit[axis] * STEPS, 3)

    @property
    def cell_metres(self) -> float:
        return self.cell / STEPS * self.unit[0]


@dataclass(frozen=True)
class MapRequest:
    """The options that decide a raster's values."""

    products: tuple[str, ...]
    cell: str = "1"
    origin: tuple[float, ...] | str = (0.0, 0.0)  # a corner of a cell in the survey's units, or CENTRES
    max_gap: float = MAX_GAP
    min_height: float | None = None
    fill_holes: bool = False

    @property
    def layers(self) -> list[Layer]:
        return [LAYERS[name] for name in self.products]

    @property
    def uses_ground(self) -> bool:
        return any(layer.uses_ground for layer in self.layers)

    @property
    def uses_heights(self) -> bool:
        return any(layer.uses_heights for layer in self.layers)

    @property
    def uses_tin(self) -> bool:
        return any(layer.uses_tin for layer in self.layers)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(layer.field for layer in self.layers if layer.field)

    @property
    def fill_rounds(self) -> int:
        return FILL_ROUNDS if self.fill_holes and any(layer.can_be_filled for layer in self.layers) else 0

    def grid(self, unit: Triple) -> Grid:
        """In a survey in feet, a cell that is given in metres becomes a round number of feet."""
        size, in_feet = split_length(self.cell)
        is_foot = any(same_unit(unit[0], METRES_PER_UNIT[name]) for name in ("ft", "us-ft"))
        if not (in_feet and is_foot):
            size *= (METRES_PER_UNIT["ft"] if in_feet else 1) / unit[0]
            size = _round_feet(size) if is_foot else size
        cell = 2 * round(size * STEPS / 2)
        x, y = (cell // 2,) * 2 if isinstance(self.origin, str) else (round(at * STEPS) for at in self.origin)
        return Grid(cell, (x % max(cell, 1), y % max(cell, 1)), unit)

    @property
    def reach(self) -> float:
        """How far from a tile's footprint, in metres, any point can change its rasters.

        It answers for the cells that it touches, and for those that these can fill.
        """
        widest = max(self.grid((unit, unit, unit)).cell_metres for unit in METRES_PER_UNIT.values())
        return math.ceil(widest * (1 + 2 * self.fill_rounds) * 100 + 1) / 100


def _round_feet(feet: float) -> float:
    step = 1.0 if feet >= 2.75 else 0.5 if feet >= 0.75 else 0.05
    return max(round(feet / step), 1) * step
