"""map."""

import importlib.util
import os
import sys
import traceback
from typing import Any

from ..errors import RequestError
from ..planning.plan import Plan, make_plan
from ..products.function_code import Function
from ..products.functions import Functions
from ..text import suggestion
from .jobs import run


def map(
    function: str,
    paths: list[str],
    reach: str | None,
    memory: str | None,
    version: str | None,
    config: str | None = None,
    verbose: bool = False,
    **options: Any,
) -> int:
    def plan() -> Plan:
        return make_plan(paths, Functions.of(_load(function), options, config, reach, memory, version))

    return run(plan, verbose)[1]


def _load(target: str) -> Function:
    """Runs the file as Python runs a script, so it can import those beside it; but not under the name __main__."""
    path, _, name = target.rpartition(":")
    if not path.endswith(".py") or not name.isidentifier():
        raise RequestError(f"Name the function first, as FILE.py:FUNCTION, and then the tiles. {target} is not that.")
    if not os.path.isfile(path):
        raise RequestError(f"There is no file {path}. Check the path.")
    spec = importlib.util.spec_from_file_location("__function__", os.path.abspath(path))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(os.path.dirname(os.path.abspath(path)))
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # noqa: BLE001  (a user's code may raise anything; it is shown whole)
        traceback.print_exc()
        raise RequestError(f"{path} raised {type(error).__name__} as it was loaded. Its traceback is above.") from None
    functions = [each for each, value in vars(module).items() if callable(value)]
    if name not in functions:
        raise RequestError(f"{path} has no function {name}{suggestion(name, functions)}.")
    return vars(module)[name]
