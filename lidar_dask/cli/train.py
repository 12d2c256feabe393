"""train."""

import os
from typing import Any

from .. import text
from ..cluster.launch import OwningClient
from ..learning.train import Draw, checked_request, training
from ..planning.plan import make_plan
from ..spec.settings import given_options
from .jobs import run


def train(
    paths: list[str],
    model: str,
    classes: Any,
    per_class: int | None,
    seed: int,
    learner: str,
    start: str | None = None,
    steps: int | None = None,
    config: str | None = None,
    verbose: bool = False,
    client: OwningClient | None = None,
    **options: Any,
) -> int:
    """The status is 1 if a tile failed, even though there is a model from the others."""
    given = given_options(options, config)
    path = checked_request(model, learner, given)
    draw = Draw(classes, per_class, seed, start, steps)
    with training(given, draw, os.path.dirname(path), path, learner) as product:
        result, status = run(lambda: make_plan(paths, product), verbose, client)
    if result is not None:
        print(*result, f"The model is {text.printable(path)}", sep="\n")
    return status
