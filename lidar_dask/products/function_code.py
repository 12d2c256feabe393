"""A user's function as it travels: packed in the caller's process, and loaded once on each worker."""

import io
import linecache
import marshal
import os
import pickle
import secrets
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from ..engines.base import Session
from ..errors import RequestError
from ..tiles.output import FunctionError
from .function_digest import digest, is_installed

Function = Callable[[Any], Any]
CACHED_FUNCTION = type(cache(len))
LOADED_JOBS = 2  # a worker lets go of the functions of earlier jobs, and so of their models
WHERE_TO_LOOK = "The job's log has the traceback."
OUT_OF_MEMORY = " Declare more `memory`, or give it fewer points with `part_size`."


@dataclass(frozen=True)
class Code:
    name: str
    version: str  # the user's, or else a digest of the function
    pickled: bytes = field(repr=False, compare=False)
    sources: dict[str, list[str]] = field(repr=False, compare=False)  # the lines of its files, for tracebacks
    may_use_pytorch: bool  # if so, a worker prepares that before it loads the function
    job: str = field(default_factory=partial(secrets.token_hex, 8))  # each loads it anew: a model's file may change

    @classmethod
    def of(cls, function: Function, version: object) -> "Code":
        if not callable(function):
            raise RequestError(f"Give a function first, and then the tiles. A {type(function).__name__} is not one.")
        named: Any = function.func if isinstance(function, partial) else function
        name, data = getattr(named, "__name__", type(named).__name__), io.BytesIO()
        packer, modules = _Packer(data), _modules_beside(named)
        try:
            with _by_value(modules):
                packer.dump(function)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise RequestError(
                f"The function {name} cannot be sent to the workers: {error}. Make what it uses inside it, or in a "
                "function with @functools.cache that it calls."
            ) from None
        made = f"digest {digest(function, modules)}" if version is None else str(version)
        code = data.getvalue() + marshal.dumps(getattr(named, "__code__", None))
        return cls(name, made, data.getvalue(), packer.sources, "torch" in sys.modules or b"torch" in code)

    def call(self, session: Session, tile: Any) -> Any:
        """A worker's calls wait until one has returned, so that what the function caches is loaded only once."""
        with _finding:
            loaded = _loaded(self)
        with ExitStack() as alone:
            alone.enter_context(loaded.first_call)
            if loaded.has_returned:
                alone.close()
            with self._errors_as_its_own():
                if loaded.function is None:
                    with _shared(session, self.may_use_pytorch):  # loading may put a model on the GPU
                        loaded.function = pickle.loads(self.pickled)
                with session.meter.stage("features"), _shared(session, False):
                    result = loaded.function(tile)
            loaded.has_returned = True
        return result

    @contextmanager
    def _errors_as_its_own(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # noqa: BLE001  (a user's code may raise anything; it is passed on)
            for file, lines in self.sources.items():
                if not os.path.exists(file):
                    linecache.cache[file] = (0, None, lines, file)
            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
            places = ([frame for frame in report.stack if frame.filename in self.sources] or report.stack)[-1:]
            place = "".join(f" at {os.path.basename(frame.filename)}:{frame.lineno}" for frame in places)
            cause = str(error).partition("\n")[0].rstrip(".")
            is_full = isinstance(error, MemoryError) or "out of memory" in cause.lower().replace("_", " ")
            message = (
                f"{self.name} raised {type(error).__name__}{place}: {cause}.{OUT_OF_MEMORY * is_full} {WHERE_TO_LOOK}"
            )
            raise FunctionError(message, "".join(report.format())) from None


def _shared(session: Session, may_use_pytorch: bool) -> AbstractContextManager[None]:
    if session.xp is np:
        return nullcontext()
    from ..engines.gpu.sharing import shared  # a CPU worker may have no CuPy

    return shared(session, may_use_pytorch)


@dataclass
class _Loaded:
    function: Function | None = None
    has_returned: bool = False
    first_call: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(LOADED_JOBS)
def _loaded(code: Code) -> _Loaded:
    return _Loaded()


_finding, _packing = threading.Lock(), threading.Lock()


class _Packer(cloudpickle.Pickler):
    """Also packs the user's cached functions, with empty caches. Pickle would only name them."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            linecache.checkcache(value.co_filename)
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle may drop its file's name
        if isinstance(value, CACHED_FUNCTION) and not is_installed(sys.modules.get(value.__module__)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Function, parameters: dict[str, Any]) -> Function:
    return lru_cache(**parameters)(function)


def _modules_beside(function: Function) -> list[ModuleType]:
    """The function's module, and the files beside it or in the current folder. Workers may be unable to import them."""
    home = sys.modules.get(function.__module__)
    folders = {os.getcwd(), os.path.dirname(getattr(home, "__file__", None) or "")}
    files = {m: str(vars(m).get("__file__")) for m in list(sys.modules.values()) if type(m) is ModuleType}
    beside = [module for module, file in files.items() if file.endswith(".py") and os.path.dirname(file) in folders]
    return [m for m in {*beside, home} if m and m.__name__ in sys.modules and not is_installed(m)]


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    with _packing, ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
