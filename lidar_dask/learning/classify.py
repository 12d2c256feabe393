"""Classifying files."""

import os
from typing import Any

from ..jobs.job import Job
from ..jobs.submit import NOT_FOR_JOBS, Client, Paths, listed, refuse_options, start
from ..planning.plan import make_plan
from ..products.classes import Classes
from ..spec.classes import NOT_FOR_CLASSIFY
from .request import classifying_request


def classify(
    paths: Paths,
    output: str | os.PathLike[str] | None = None,
    *,
    model: str | os.PathLike[str] | None = None,
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Job:
    """Starts a job as `submit` does, which gives each point a class. Without a model: ground (2) or not (1).

    `model` is a `Model` or its file. The options are those of `lidar-dask classify`, with underscores.
    """
    refuse_options(options, NOT_FOR_JOBS | dict.fromkeys(NOT_FOR_CLASSIFY, "`submit`"))
    product = Classes(*classifying_request({**options, "output": output, "model": model}, config))
    return start(make_plan(listed(paths), product), client)
