"""A digest of a user's function and of all that it uses, which is the same in every process.

A pickle's bytes are not: they hold file names, line numbers, addresses, and sets in any order.
"""

import copyreg
import dis
import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash

OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


def is_installed(module: ModuleType | None) -> bool:
    """Whether it is a part of Python or of a package, and so on the workers too."""
    if module is None or module.__name__ == "__main__":
        return False
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), OUR_FOLDER]
    file = getattr(module, "__file__", None)
    return file is None or file.startswith(tuple(os.path.join(folder, "") for folder in folders))


def digest(function: Callable[..., Any], modules: list[ModuleType]) -> str:
    """The code of a notebook and of these `modules` counts. Other code counts only by its name."""
    names = {"__main__", *(module.__name__ for module in modules)}
    found, seen, waiting = xxhash.xxh3_64(), dict[int, tuple[int, Any]](), list[Any]([function])
    while waiting:
        value = waiting.pop()
        if isinstance(value, bytes):
            found.update(b"%d bytes " % len(value) + value)
        elif value is None or isinstance(value, int | float | complex | str):
            found.update(f"{value!r} ".encode())
        elif id(value) in seen:
            found.update(f"again {seen[id(value)][0]} ".encode())
        else:
            if not isinstance(value, tuple | frozenset | CodeType):  # whether equal ones are shared is chance
                seen[id(value)] = len(seen), value  # held, so that its id is not used again
            parts = _parts(value, names)
            waiting += [*parts, len(parts), type(value).__name__]
    return found.hexdigest()


def _parts(value: Any, modules: set[str]) -> list[Any]:
    if type(value) in (tuple, list):
        return list(value)
    if type(value) is dict:
        return [part for item in value.items() for part in item]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        fields = [value[name] for name in value.dtype.names or ()]  # the padding between them is arbitrary
        return fields or [value.dtype.str, value.shape, value.tobytes()]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, ModuleType | type | FunctionType):
        return _definition(value, modules)
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return [value.detach().cpu().to_dense().double().numpy()]
    if isinstance(value, property):
        return [value.fget]
    if wrapped := getattr(value, "__dict__", {}).get("__wrapped__") or getattr(value, "__func__", None):
        return [wrapped, getattr(value, "__self__", None)]
    try:
        reduced = copyreg.dispatch_table.get(type(value), lambda each: each.__reduce_ex__(4))(value)
    except (TypeError, pickle.PicklingError):
        return []  # only cloudpickle can pack it, so it is a part of Python's machinery
    return [reduced] if isinstance(reduced, str) else [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _definition(value: Any, modules: set[str]) -> list[Any]:
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    if module not in modules and module in sys.modules:
        return [module, value.__name__]
    if isinstance(value, FunctionType):
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, used]
    members = {n: m for n, m in vars(value).items() if not n.startswith("__") or isinstance(m, FunctionType)}
    return [members, getattr(value, "__bases__", ())]


def _names(code: CodeType) -> list[str]:
    """Of the globals that it reads."""
    read = [step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*read, *inner]
