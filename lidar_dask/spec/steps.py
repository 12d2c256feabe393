"""A step over a tile's whole cloud, halo included, which runs before the cloud is indexed.

What it declares here decides the halo that is cut, the memory that is reserved and the provenance that is recorded.
`compute/steps.py` has the function that runs each step.
"""

from dataclasses import dataclass

# A field that holds a record's bytes 14 to 16 as one uint32: its returns, its flags and its class. Decoders give it
# with the coordinates, so the fields in it cost no second pass through the file.
CLASS_BYTES = "class bytes"
IN_CLASS_BYTES = (
    *(CLASS_BYTES, "classification", "return_number", "number_of_returns", "withheld", "synthetic", "key_point"),
    *("scan_direction_flag", "edge_of_flight_line"),
)

USUAL_METRES = 1280
NETWORK = "network"


@dataclass(frozen=True)
class CloudStep:
    name: str
    revision: int  # raised whenever the step's values change
    # Pairs of tag bits and metres: how far away a point with those bits can change the step's results.
    reaches: tuple[tuple[int, float], ...]
    columns: tuple[str, ...] = ()  # of the recipe, which it computes
    fields: tuple[str, ...] = ()  # of the points, which it reads beside their coordinates
    point_bytes: int = 0  # of the engine's memory while it runs: for each point,
    fixed_bytes: int = 0  # and for its rasters, if the cloud is USUAL_METRES wide or more

    def reach(self, tag: int) -> float:
        return dict(self.reaches).get(tag, 0.0)

    def memory(self, points: int, metres: float) -> int:
        """For a cloud whose own points span so many metres."""
        rim = 2 * max((reach for _, reach in self.reaches), default=0.0)
        return points * self.point_bytes + int(self.fixed_bytes * min(1, (metres + rim) / (USUAL_METRES + rim)) ** 2)


@dataclass(frozen=True, kw_only=True)
class NetworkStep(CloudStep):
    """It runs once the cloud is indexed, since it reads the features of all points within its margin."""

    margin: float
    model: str  # its path, or its name if it is built in
    digest: str
    code_bytes: int  # for each point, beside the index
    passes_on: tuple[str, ...] = ()  # the features that later stages read
