"""Muon (Jordan and others, 2024): momentum whose singular values are all brought near 1 before each step.

It needs far fewer steps than Adam here. PyTorch's own takes one matrix at a time, and launching its many small kernels
would take longer than the rest of a step. This one pads all the layers to one shape, and takes them together.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
POLYNOMIAL, ROUNDS = (3.4445, -4.7750, 2.0315), 5  # of the Newton-Schulz iteration
LIKE_ADAM = 0.2  # the size of a typical weight's step at a rate of 1, which is about Adam's


class Muon:
    def __init__(self, weights: Sequence[Tensor]) -> None:
        """The first axis of each is the layer's outputs."""
        self._weights = list(weights)
        shapes = [(len(each), each[0].numel()) for each in weights]
        self._momentum = weights[0].new_zeros(len(shapes), *map(max, zip(*shapes, strict=True)))
        self._padded = torch.zeros_like(self._momentum)
        self._views = [
            padded[:rows, :columns].view_as(each)
            for padded, (rows, columns), each in zip(self._padded, shapes, weights, strict=True)
        ]
        self._sizes = self._momentum.new_tensor([LIKE_ADAM * max(shape) ** 0.5 for shape in shapes])[:, None, None]

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        for view, weights in zip(self._views, self._weights, strict=True):
            view.copy_(weights.grad)
        self._momentum.lerp_(self._padded, 1 - MOMENTUM)
        change = self._padded.lerp(self._momentum, MOMENTUM)
        change /= change.norm(dim=(1, 2), keepdim=True) + 1e-12
        linear, cubic, quintic = POLYNOMIAL
        for _ in range(ROUNDS):
            gram = change @ change.mT
            change = change.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), change, beta=linear)
        torch.mul(change, self._sizes * -rate, out=self._padded)
        for view, weights in zip(self._views, self._weights, strict=True):
            torch.add(view, weights, alpha=1 - rate * decay, out=weights)
