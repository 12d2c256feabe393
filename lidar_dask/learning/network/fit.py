"""Fits a network to patches, by gradient descent."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...models.network import Network
from .module import Module
from .muon import Muon
from .patches import Patch, batch_of

WARM_UP = 0.04  # the share of the steps in which the rate rises. It then falls to nothing
LARGEST_GRADIENT = 1.0
NEVER = -1e4  # as a score


class Schedule(NamedTuple):
    steps: int
    patches: int  # in each
    rate: float
    decay: float = 0.1  # of the weights


def torch_device(device: str) -> torch.device:
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def fit_network(
    module: Module,
    patches: Sequence[Patch],
    weights: np.ndarray,
    allowed: np.ndarray,
    schedule: Schedule,
    seed: int,
    progress: Callable[[float], None],
) -> Network:
    """It runs where the patches are, and draws them in proportion to `weights`. `allowed` is `allowed_classes`."""
    device, random = patches[0].inputs.device, np.random.default_rng(seed)
    module, table, on_gpu = module.to(device), torch.from_numpy(allowed).to(device), device.type == "cuda"
    muon, adam = Muon(module.weights), torch.optim.Adam(module.biases, betas=(0.9, 0.98), fused=True)
    for step, drawn in enumerate(random.choice(len(patches), schedule[:2], p=weights / weights.sum())):
        done = (step + 0.5) / schedule.steps
        rate = adam.param_groups[0]["lr"] = schedule.rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        batch, labels = batch_of([patches[at] for at in drawn], random)
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
            scores = module(batch)
        module.zero_grad()
        _loss(scores, table[labels.long()]).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), LARGEST_GRADIENT)
        muon.step(rate, schedule.decay)
        adam.step()
        progress((step + 1) / schedule.steps)
    return module.rounded()


def _loss(scores: Tensor, allowed: Tensor) -> Tensor:
    """The surprise that a point is any of the classes that its label allows. Without a label there is none."""
    is_labelled = allowed.any(1)
    surprise = scores.logsumexp(1) - scores.masked_fill(~allowed, NEVER).logsumexp(1)
    return (surprise * is_labelled).sum() / is_labelled.sum().clamp(min=1)
