"""train."""

import os
from collections.abc import Callable
from typing import Any

from .. import text
from ..cluster.launch import OwningClient
from ..learning.train import Draw, checked_request, draw_samples, fit_model
from ..planning.plan import Plan
from ..reporting.report import Report
from ..spec.settings import given_options
from .jobs import run


class Stopped(Exception):
    """The sampling ended early, and has said why."""


def train(
    paths: list[str],
    model: str,
    classes: Any,
    per_class: int | None,
    seed: int,
    learner: str,
    config: str | None = None,
    verbose: bool = False,
    client: OwningClient | None = None,
    **options: Any,
) -> int:
    """The status is 1 if a tile failed, even though there is a model from the others."""
    given, status = given_options(options, config), 0
    path = checked_request(model, learner, given)

    def run_job(planner: Callable[[], Plan]) -> Report:
        nonlocal status
        report, status = run(planner, verbose, client)
        if report is None or report.to_dict()["stopped"]:
            raise Stopped
        return report

    try:
        samples = draw_samples(paths, given, Draw(classes, per_class, seed), os.path.dirname(path), run_job)
    except Stopped:
        return status
    print(f"{samples}\nFitting...")
    print(fit_model(samples, path, seed, learner))
    print(f"The model is {text.printable(path)}")
    return status
