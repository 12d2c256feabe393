"""What to compute: the settings that decide the values, and the columns and halos that follow."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_

import numpy as np

from ..errors import RequestError
from . import features as table
from .classes import CHOICE, CONFIDENCE
from .features import FEATURES, F, Feature, Needs
from .raster_step import raster_step
from .steps import CLASS_BYTES, IN_CLASS_BYTES, CloudStep, NetworkStep
from .tags import ANY_POINT, EXTREME, GROUND, IGNORED, NOISE, WATER, WITHHELD
from .tin_step import SHORE, tin_step

MAX_NAME_BYTES = 32  # of a LAS extra dimension
NAMED_PRECISIONS = {"full": 23, "compact": 10}  # mantissa bits
MAX_DIMENSIONS = 341  # 192-byte descriptors in one VLR

FROM_STEPS = Needs.RASTER | Needs.TIN  # a feature with either is not computed by an engine's search
NOISE_CLASSES = (7, 18, 65, 66)  # low and high noise; IGN's artefacts and virtual points
WATER_CLASSES = (9, 40)  # its surface, and the bed below it


def mantissa_bits(precision: str) -> int:
    """How many a value keeps, unless it is a count."""
    return NAMED_PRECISIONS.get(precision) or int(precision)


def dropped_bits(precision: str) -> int:
    return NAMED_PRECISIONS["full"] - mantissa_bits(precision)


@dataclass(frozen=True)
class Column:
    name: str
    feature: Feature
    scale: int = 0
    dtype: np.dtype = np.dtype(np.float32)  # noqa: RUF009  (it is immutable)


@dataclass(frozen=True)
class Recipe:
    """Built by `settings.Settings`, which checks each value; this checks how they combine."""

    k: tuple[int, ...] | str
    radius: tuple[float, ...]
    features: tuple[str, ...]
    ground_classes: tuple[int, ...]
    ignore_classes: tuple[int, ...]
    ignore_withheld: bool
    precision: str
    search: str
    units: str | None
    buffered: bool
    ground: str
    product_steps: tuple[CloudStep, ...] = field(default=(), kw_only=True)  # those that a product runs itself
    margin: float = field(default=0.0, kw_only=True)  # metres around a tile within which halo points get features too

    def __post_init__(self) -> None:
        if len(self.ks) > 1 and len(self.radius) > 1:
            raise RequestError("`k` and `radius` both give several scales. Give several of one of them only.")
        if "optimal_k" in self.features and not self.auto:
            raise RequestError("optimal_k exists only with `k='auto'`. Set that, or leave the feature out.")
        if self.search == "cuml" and not self.ks:
            raise RequestError("cuML finds k nearest neighbours only. Give `k`, or leave out `search='cuml'`.")
        if len(self.columns) > MAX_DIMENSIONS:
            raise RequestError(
                f"That makes {len(self.columns)} columns, and a LAS record describes at most "
                f"{MAX_DIMENSIONS}. Ask for fewer features or scales."
            )
        for column in self.columns:
            if len(column.name) > MAX_NAME_BYTES:
                raise RequestError(
                    f"The column name {column.name} is longer than the {MAX_NAME_BYTES} characters "
                    "that LAS allows. Use a rounder radius."
                )

    @property
    def auto(self) -> bool:
        return self.k == "auto"

    @property
    def dropped_bits(self) -> int:
        return dropped_bits(self.precision)

    @property
    def ks(self) -> tuple[int, ...]:
        return table.AUTO_KS if isinstance(self.k, str) else self.k

    @cached_property
    def scales(self) -> tuple[tuple[int, float], ...]:
        """Each neighbourhood as (k, bound in metres). k is 0 for every point within the bound."""
        return tuple((k, bound) for k in self.ks or (0,) for bound in self.radius or (table.SEARCH_BOUND,))

    @property
    def output_scales(self) -> int:
        return 1 if self.auto else len(self.scales)

    @cached_property
    def needs(self) -> Needs:
        return reduce(or_, (column.feature.needs for column in self.columns), Needs(0))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        names = dict.fromkeys([*self.features, *(["optimal_k"] if self.auto else [])])
        return tuple(
            Column(
                name + (self._suffix(scale) if Needs.NEIGHBOURHOOD in FEATURES[name].needs else ""),
                FEATURES[name],
                scale,
            )
            for scale in range(self.output_scales)
            for name in names
            if scale == 0 or Needs.NEIGHBOURHOOD in FEATURES[name].needs
        )

    @cached_property
    def searched(self) -> "Recipe | None":
        """The part that an engine's search computes, if any. The rest comes from its steps."""
        names = dict.fromkeys(c.feature.name for c in self.columns if not c.feature.needs & FROM_STEPS)
        return replace(self, features=tuple(names), ground="classes", product_steps=(), margin=0.0) if names else None

    @cached_property
    def step_columns(self) -> list[Column]:
        """Those that steps over the whole cloud compute."""
        return [column for column in self.columns if column.feature.needs & FROM_STEPS]

    @cached_property
    def feature_steps(self) -> tuple[CloudStep, ...]:
        """The steps over the whole cloud that its features need, in the order in which they run."""
        from_rasters = [column.feature for column in self.columns if Needs.RASTER in column.feature.needs]
        if not from_rasters and not self.finds_ground:
            return self._tin_steps
        return raster_step(from_rasters, self._ground_needed_within if self.finds_ground else None), *self._tin_steps

    @property
    def _tin_steps(self) -> tuple[CloudStep, ...]:
        return (tin_step(table.HEIGHT_ABOVE_TIN.name, self.ground == "auto"),) if Needs.TIN in self.needs else ()

    @property
    def steps(self) -> tuple[CloudStep, ...]:
        return (*self.feature_steps, *self.product_steps)

    @property
    def network(self) -> NetworkStep | None:
        return next((step for step in self.product_steps if isinstance(step, NetworkStep)), None)

    @cached_property
    def passed_on(self) -> "Recipe":
        """The part whose columns reach the stages. A network takes in the rest."""
        return replace(self, features=self.network.passes_on, product_steps=()) if self.network else self

    @cached_property
    def batch_columns(self) -> tuple[Column, ...]:
        """Those of a batch's values, as the stages get them."""
        results = (CHOICE, CONFIDENCE) if self.network else ()
        return (*self.passed_on.columns, *(Column(feature.name, feature) for feature in results))

    @property
    def tags_returns(self) -> bool:
        """Whether its features need the tag MULTIPLE."""
        return any("number_of_returns" in step.fields for step in self.feature_steps)

    @cached_property
    def carried_fields(self) -> tuple[str, ...]:
        """Those that travel with the points. The steps of features find theirs in the tags."""
        return tuple(dict.fromkeys(name for step in self.product_steps for name in step.fields))

    @cached_property
    def halo_fields(self) -> tuple[str, ...]:
        """Those that travel in halos too. The class bytes are only for writing a tile's own points."""
        return tuple(name for name in self.carried_fields if name != CLASS_BYTES)

    @property
    def decodes_class_bytes(self) -> bool:
        return any(name in IN_CLASS_BYTES for name in self.carried_fields)

    @property
    def fields_from_records(self) -> list[str]:
        """The carried fields that need a pass through the whole records."""
        return [name for name in self.carried_fields if name not in IN_CLASS_BYTES]

    @property
    def revisions(self) -> dict[str, int]:
        """Of its steps, as outputs record them. One that is not recorded is at its first revision."""
        return {step.name: step.revision for step in self.steps if step.revision > 1}

    @cached_property
    def _ground_needed_within(self) -> float:
        """Metres around a point, or 0 if nothing needs to know which points are ground."""
        for_heights = table.GROUND_REACH if Needs.HEIGHT in self.needs else 0.0
        return max([for_heights, *(step.reach(GROUND) for step in (*self._tin_steps, *self.product_steps))])

    @property
    def finds_ground(self) -> bool:
        """Whether heights are measured from what the ground filter finds."""
        return self._ground_needed_within > 0 and self.ground == "auto"

    @property
    def reads_ground(self) -> bool:
        """Whether they are measured from the ground classes."""
        return self._ground_needed_within > 0 and not self.finds_ground

    @property
    def uses_rasters(self) -> bool:
        return Needs.RASTER in self.needs or self.finds_ground

    def _suffix(self, scale: int) -> str:
        if self.output_scales == 1:
            return ""
        k, radius = self.scales[scale]
        if len(self.ks) > 1:
            return f"_k{k}"
        return "_r" + f"{radius * 100:.10g}".replace(".", "_") + "cm"

    def slots(self) -> np.ndarray:
        """For each scale and feature, its column, or -1 where it is not wanted."""
        slots = np.full((self.output_scales, len(F)), -1, np.int32)
        for place, column in enumerate(self.columns):
            slots[column.scale, F[column.feature.name.upper()]] = place
        return slots

    @property
    def bound(self) -> float:
        return max(bound for _, bound in self.scales)

    @cached_property
    def reach(self) -> float:
        """How far from a point, in metres, any other point can change its features."""
        searched = {
            Needs.NEIGHBOURHOOD: self.bound,
            Needs.NORMALS: 2 * self.bound,
            Needs.COUNT: table.COUNT_RADIUS,
            Needs.DROP: table.DROP_RADIUS,
        }
        reaches = [reach for need, reach in searched.items() if need in self.needs]
        return self.margin + max([0.0, *reaches, *(step.reach(ANY_POINT) for step in self.steps)])

    @cached_property
    def reaches(self) -> dict[int, float]:
        """By tag bits, how far the points with those bits matter. Tags are listed only if they reach beyond `reach`."""
        far = {GROUND: self._ground_needed_within}
        for tag, metres in (pair for step in self.steps for pair in step.reaches):
            far[tag] = max(metres, far.get(tag, 0.0))
        near = {ANY_POINT: self.reach} if self.reach else {}
        return near | {tag: self.margin + metres for tag, metres in far.items() if self.margin + metres > self.reach}

    @property
    def ground_reach(self) -> float:
        """How far from a point a ground point can change its features."""
        return self.reaches.get(GROUND, self.reach)

    @property
    def halo_reach(self) -> float:
        """Beyond this, no point can."""
        return max(self.reaches.values(), default=0.0)

    @property
    def halo_has_extremes(self) -> bool:
        """Whether the far part of a halo is made of each cell's lowest and highest points, which have to be found."""
        return EXTREME in self.reaches

    @property
    def halo_has_shores(self) -> bool:
        """Whether it is made of the ground that borders wide voids, which has to be found too."""
        return SHORE in self.reaches

    @property
    def halo_is_thinned(self) -> bool:
        return self.halo_has_extremes or self.halo_has_shores

    @property
    def uses_classes(self) -> bool:
        return self.reads_ground or bool(self.ignore_classes)

    @property
    def ignores_points(self) -> bool:
        return self.ignore_withheld or bool(self.ignore_classes)

    @property
    def uses_withheld(self) -> bool:
        return self.reads_ground or self.ignore_withheld

    def tag_table(self) -> np.ndarray:
        """A point's tag bits, by whether it is withheld and by its class."""
        tags = np.zeros((2, 256), np.uint8)
        if self.reads_ground:
            tags[0, list(NOISE_CLASSES)] = NOISE
            tags[0, list(WATER_CLASSES)] = 0 if set(WATER_CLASSES) & set(self.ground_classes) else WATER
            tags[:, list(self.ground_classes)] = GROUND
            tags[1] |= WITHHELD
        tags[:, list(self.ignore_classes)] = IGNORED
        if self.ignore_withheld:
            tags[1] = IGNORED
        return tags

    def no_ground(self) -> str:
        where = f"within {table.GROUND_REACH:g} m" if Needs.HEIGHT in self.needs else "on every side"
        if self.finds_ground:
            return f"Heights are NaN where the ground filter finds no ground {where}."
        classes = " or ".join(map(str, self.ground_classes)) or "none"
        return (
            f"Heights are NaN where no ground point (class {classes}) lies {where}. "
            "Give `ground='auto'` to have it found, or name its classes with `ground_classes`."
        )
