"""What is asked for a user's function, beside the options of any job."""

from dataclasses import dataclass, replace

from .features import Feature
from .recipe import Recipe
from .steps import CLASS_BYTES, CloudStep

DONE = ".done"  # the suffix of the record that a tile's function returned None
DEFAULT_OUTPUT = "mapped"
MAX_REACH = 1000.0  # metres
SPARE_REACH = 0.001  # metres, so that rounding takes no neighbour from a point at the very end of the reach
RESULT = Feature("result", "", "", "", "what a user's function gave")
# Options of `submit` that `map` does not take. A function is given every point, and its result decides the format.
NOT_FOR_MAP = ("format", "ignore_classes", "ignore_withheld")

# The engine's memory, for each point that a function is given.
GIVEN_BYTES = 64  # its float64 coordinates, and a copy of a few results
COLUMN_BYTES = 8  # a feature, and its share of the batch that it is computed in
USUAL_BYTES = 100  # for a function that does not declare its memory,
USUAL_FIXED_BYTES = 64_000_000  # which also gets this much, however few the points are


@dataclass(frozen=True)
class Needed:
    """What a function needs of each tile."""

    reach: float  # metres
    memory: int | None  # bytes of the engine's, for one call

    def recipe(self, features: Recipe, fields: tuple[str, ...]) -> Recipe:
        """The class bytes travel too, since new classes cannot be encoded without them."""
        step = CloudStep(
            "function",
            revision=1,
            reaches=(),
            fields=(CLASS_BYTES, *fields),
            point_bytes=GIVEN_BYTES + COLUMN_BYTES * len(features.columns) + (0 if self.memory else USUAL_BYTES),
            fixed_bytes=self.memory or USUAL_FIXED_BYTES,
        )
        return replace(features, product_steps=(step,), margin=self.reach + SPARE_REACH)
