"""The working memory of one thread's search. The kernels allocate nothing, and ask for more by returning NO_ROOM."""

from typing import NamedTuple

import numpy as np

from ...spec.features import TERRAIN_POINTS, F
from .lanes import WIDTH, lanes_array

NO_ROOM = -1


class Scratch(NamedTuple):
    members: np.ndarray  # the places of a leaf's queries
    keys: np.ndarray  # each lane's nearest candidates, sorted
    queue: np.ndarray  # candidates that are yet to be merged into those
    counts: np.ndarray  # a number for each lane
    nodes: np.ndarray  # those that wait to be opened; for a radius, the leaves around the current one
    close: np.ndarray  # those of the leaves that are in reach of the current query
    places: np.ndarray  # one query's neighbours. Those past the last are read too, so all are real places
    distances: np.ndarray  # theirs, in Lanes
    values: np.ndarray  # its features
    nearest: np.ndarray  # its nearest ground points, and a spare row: squared distance, dx, dy, dz


def scratch_for(room: int, keys: int) -> Scratch:
    """For `room` neighbours of one query, a multiple of WIDTH, and for `keys` in each lane."""
    members, nodes, close = (np.empty(room, np.uint32) for _ in range(3))
    return Scratch(
        members=members,
        keys=lanes_array(keys),
        queue=lanes_array(keys),
        counts=lanes_array(1),
        nodes=nodes,
        close=close,
        places=np.zeros(room, np.uint32),
        distances=lanes_array(room // WIDTH),
        values=np.empty(len(F)),
        nearest=np.empty((TERRAIN_POINTS + 1, 4)),
    )
