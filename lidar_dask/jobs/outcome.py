"""What a task returns. A tile's failure is a result, not an exception, so that it never takes other tiles with it."""

from dataclasses import dataclass, field
from typing import Any

from ..machine.metrics import Meter

OVERHEAD_BYTES = 1000


@dataclass
class Outcome:
    value: Any = None
    error: str | None = None
    traceback: str | None = None  # of an error that we did not foresee, or of a user's function
    retries: list[str] = field(default_factory=list)  # why each attempt before the last one failed
    stops_job: bool = False  # every other tile would meet the same error
    in_function: bool = False  # the error is that of a user's function
    not_visible: bool = False  # the worker found no such file
    meter: Meter = field(default_factory=Meter)
    worker: str | None = None
    engine: str | None = None
    neighbours: dict[int, "Outcome"] = field(default_factory=dict)  # how their strips were cut, without the strips
    earlier: list["Outcome"] = field(default_factory=list)  # of a huge tile's other tasks, for their costs
    held: Any = None  # if this is only a receipt, the Future that keeps the whole on its worker

    def __sizeof__(self) -> int:
        """For Dask, which counts it in a worker's memory."""
        return OVERHEAD_BYTES + getattr(self.value, "nbytes", 0)
