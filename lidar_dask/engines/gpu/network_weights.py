"""A network's weights in the order in which a warp's lanes read them. `cuda/network.cu` explains slabs."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...models.network import Layer, Network
from ..network import ODDS
from .sources import SLAB


class Packed(NamedTuple):
    data: np.ndarray  # bytes: the layers in their order, and then ODDS
    starts: list[int]  # of each of those


_packed: WeakKeyDictionary[Network, Packed] = WeakKeyDictionary()


def packed(network: Network) -> Packed:
    if network not in _packed:
        parts = [*map(_pack, network.layers), ODDS.view(np.uint8)]
        _packed[network] = Packed(np.concatenate(parts), np.cumsum([0, *map(len, parts[:-1])]).tolist())
    return _packed[network]


def _pack(layer: Layer) -> np.ndarray:
    """For each slab of outputs: their biases and multipliers, and then the weights by slab read, product and lane.

    A product's column 2q + e is summed in the lanes of quarter q, which are to hold channels 8q to 8q + 7. So in
    product p it stands for channel 8q + 2p + e. Its weights are read by group 2q + e, eight in each lane.
    """
    slabs = len(layer.weights) // SLAB
    terms = np.column_stack([layer.biases, layer.multipliers]).astype(np.int32).view(np.uint8)
    slab, q, product, e, slab_read, inputs = range(6)
    weights = layer.weights.reshape(slabs, 4, 4, 2, -1, SLAB).transpose(slab, slab_read, product, q, e, inputs)
    return np.hstack([terms.reshape(slabs, -1), weights.reshape(slabs, -1).astype(np.int8).view(np.uint8)]).ravel()
