"""Every option, with its default and its check. Flags, config files and keywords all pass through here."""

import codecs
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..errors import RequestError
from ..text import suggestion, without_secrets
from . import features as table
from .grid import MAX_COORDINATE
from .maps import CENTRES, LAYERS, MAX_GAP, MapRequest
from .recipe import MAX_NAME_BYTES, NAMED_PRECISIONS, NOISE_CLASSES, Recipe
from .units import METRES_PER_UNIT
from .url import local_file, path_or_url

CONFIG_VERSION = 1
MIN_VRAM, MIN_SCRATCH = 32_000_000, 100_000
HUGE_POINTS, PART_POINTS = 100_000_000, 25_000_000  # a file above the first is cut into parts of up to the second
CELL_RANGE, GAP_RANGE = (0.01, 100.0), (0.1, 1000.0)  # metres
Parser = Callable[[Any], Any]


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item for item in re.split(r"[,;\s]+", value) if item]
    return list(value) if isinstance(value, Iterable) and not isinstance(value, Mapping) else [value]


def _choice(*valid: str) -> Parser:
    def parse(value: Any) -> str:
        word = str(value).strip().lower()
        if word not in valid:
            raise ValueError(f"choose from {', '.join(valid)}{suggestion(word, valid)}")
        return word

    return parse


def _whole(least: int, most: int) -> Parser:
    def parse(value: Any) -> int:
        text = str(value).strip()
        if not re.fullmatch(r"[+-]?[0-9][0-9_]*(\.0+)?", text):
            raise ValueError(f"give a whole number from {least} to {most}")
        number = int(text.partition(".")[0].replace("_", ""))
        if not least <= number <= most:
            raise ValueError(f"give {least} to {most}. The nearest is {min(max(number, least), most)}")
        return number

    return parse


def _length(value: Any) -> float:
    text = str(value).strip().lower().removesuffix("m").strip()
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e-?[0-9]+)?", text) or not 0 < float(text) <= table.MAX_RADIUS:
        raise ValueError(f"give metres, above 0 and at most {table.MAX_RADIUS:g}, with a decimal point")
    return float(text)


def _number(value: Any) -> float:
    """NaN if it is none."""
    try:
        return float(str(value).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _bounds(value: Any) -> tuple[float, ...]:
    box = tuple(map(_number, _items(value)))
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise ValueError("give four numbers, x0,y0,x1,y1, with decimal points")
    if box[0] > box[2] or box[1] > box[3]:
        raise ValueError("give the least x and y first, and then the greatest: x0,y0,x1,y1")
    return box


def _rate(value: Any) -> float:
    if not 0 < (rate := _number(value)) < math.inf:
        raise ValueError("give requests a second, above 0, with a decimal point")
    return rate


def _several(parse: Parser, least: int, most: int) -> Parser:
    def parse_all(value: Any) -> tuple[Any, ...]:
        items = tuple(sorted({parse(item) for item in _items(value)}))
        if not least <= len(items) <= most:
            raise ValueError(f"give {least} to {most} values")
        return items

    return parse_all


def _k(value: Any) -> tuple[int, ...] | str:
    if isinstance(value, str) and value.strip().isalpha():
        return _choice("auto")(value)
    return _several(_whole(3, table.MAX_K), 1, table.MAX_SCALES)(value)


def _features(value: Any) -> tuple[str, ...]:
    names: list[str] = []
    for item in _items(value):
        name = str(item).lower()
        if name not in table.FEATURES and name not in table.SETS:
            nearest = suggestion(name, [*table.FEATURES, *table.SETS])
            raise ValueError(f"there is no {item!r}{nearest}. `lidar-dask features` lists them")
        names += table.feature_set(name) if name in table.SETS else [name]
    if not names:
        raise ValueError("name a set or at least one feature")
    return tuple(dict.fromkeys(names))


def _precision(value: Any) -> str:
    """A number that has a name becomes that name, so that both make the same output."""
    if str(value).strip().isalpha():
        return _choice(*NAMED_PRECISIONS)(value)
    bits = _whole(1, NAMED_PRECISIONS["full"])(value)
    return next((name for name, its_bits in NAMED_PRECISIONS.items() if its_bits == bits), str(bits))


def _units(value: Any) -> str:
    names = [_choice(*METRES_PER_UNIT)(item) for item in _items(value)]
    if not 1 <= len(names) <= 2:
        raise ValueError("give one unit, or the horizontal and then the vertical, such as m,us-ft")
    return ",".join(dict.fromkeys(names))


def _format(value: Any) -> str:
    if "copc" in str(value).lower():
        raise ValueError("choose laz, which keeps a COPC input as COPC. Other inputs cannot be made COPC")
    return _choice("laz", "las", "parquet")(value)


def _field_names(value: Any) -> tuple[str, ...]:
    """Separated by commas alone, since an extra dimension's name may hold spaces."""
    items = value.split(",") if isinstance(value, str) else _items(value)
    if not (names := {str(item).strip().lower() for item in items} - {""}):
        raise ValueError("name at least one field")
    return tuple(sorted(names))


def _dimension_name(value: Any) -> str:
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_]{{0,{MAX_NAME_BYTES - 1}}}", name := str(value).strip()):
        raise ValueError(f"give up to {MAX_NAME_BYTES} letters, digits and underscores, beginning with a letter")
    return name


def _switch(value: Any) -> bool:
    return _choice("true", "false", "yes", "no", "on", "off", "1", "0")(value) in ("true", "yes", "on", "1")


def _size(value: Any, least: int = MIN_VRAM) -> int:
    if isinstance(value, numbers.Real) and float(value).is_integer():
        value = int(float(value))
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        raise ValueError("give a size such as 2GB or 512MiB")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if size < least:
        raise ValueError(f"give a size with its unit, of {least / 10**6:g}MB or more")
    return size


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("give a path")
    return path_or_url(value)


def _paths(value: Any) -> tuple[str, ...]:
    return tuple(_path(item) for item in ([value] if isinstance(value, str) else _items(value)))


def _address(value: Any) -> str:
    """A port alone is put on loopback. Dask would take it to mean every interface."""
    host, _, port = str(value).strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise ValueError("give HOST:PORT, or a port alone")
    return f"{host or '127.0.0.1'}:{port}"


def _dtype(value: Any) -> str:
    """Also takes NumPy's types."""
    return _choice("float32", "float16")(getattr(value, "__name__", value))


def _products(value: Any) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(str(item).lower() for item in _items(value)))
    named = [name for name in LAYERS if not name[1:].isdigit()]
    for name in names or ("",):
        if name not in LAYERS:
            raise ValueError(f"choose from {', '.join(named)} and p1 to p99{suggestion(name, named)}")
    return names


def _metres(least: float, most: float) -> Parser:
    def parse(value: Any) -> float:
        if not least <= (metres := _number(str(value).strip().lower().removesuffix("m"))) <= most:
            raise ValueError(f"give metres, from {least:g} to {most:g}, with a decimal point")
        return metres

    return parse


def _cell(value: Any) -> str:
    """As text, since it may be in feet."""
    word = str(value).strip().lower()
    if not word.endswith("ft"):
        return f"{_metres(*CELL_RANGE)(word):.10g}"
    if not CELL_RANGE[0] <= (feet := _number(word.removesuffix("ft"))) * METRES_PER_UNIT["ft"] <= CELL_RANGE[1]:
        raise ValueError(f"give feet that make {CELL_RANGE[0]:g} to {CELL_RANGE[1]:g} m, such as 2.5ft")
    return f"{feet:.10g}ft"


def _grid_origin(value: Any) -> tuple[float, ...] | str:
    if str(value).strip().lower() in (CENTRES, "centers"):
        return CENTRES
    origin = tuple(map(_number, _items(value)))
    if len(origin) != 2 or not all(abs(number) < MAX_COORDINATE for number in origin):
        raise ValueError(f"give two numbers, x,y, with decimal points, or the word {CENTRES}")
    return origin


def _nodata(value: Any) -> str:
    """As text, since JSON has no NaN. It is the float32 that the rasters will hold."""
    if str(value).strip().lower() == "nan":
        return "nan"
    if not abs(number := _number(value)) <= 3.4028235e38:
        raise ValueError("give a number that float32 holds, or nan")
    return f"{float(np.float32(number)):.17g}"


def _option(default: Any, parse: Parser, metavar: str, text: str) -> Any:
    """A field of Settings. An empty metavar marks a switch."""
    return field(default=default, metadata={"parse": parse, "metavar": metavar, "help": text})


_CLASSES = _several(_whole(0, 255), 0, 256)


def _classes_or_none(value: Any) -> tuple[int, ...]:
    return () if str(value).strip().lower() == "none" else _CLASSES(value)


def _heights_or_none(value: Any) -> tuple[float, ...]:
    is_off = value is False or str(value).strip().lower() in ("none", "false", "off", "no")
    return () if is_off or (not isinstance(value, str) and not _items(value)) else _several(_length, 2, 2)(value)


@dataclass(frozen=True)
class Settings:
    output: str = _option("enriched", _path, "DIR", "folder for the outputs, local or s3:// (default: enriched)")
    features: tuple[str, ...] = _option(
        table.feature_set("standard"), _features, "SET|a,b", "minimal, standard (default), full, or names"
    )
    k: tuple[int, ...] | str = _option((), _k, "N", "neighbours: 20 (default), 10,20,50 or auto")
    radius: tuple[float, ...] = _option(
        (), _several(_length, 1, table.MAX_SCALES), "M", "neighbourhood radius in metres: 1 or 0.5,1,2"
    )
    ground: str = _option(
        "classes",
        _choice("classes", "auto"),
        "classes|auto",
        "what heights are measured from: the ground classes (default), or the ground filter's points",
    )
    ground_classes: tuple[int, ...] = _option((2,), _CLASSES, "N,N", "classes that are ground (default: 2)")
    ignore_classes: tuple[int, ...] = _option(
        (), _CLASSES, "N,N", "classes that get NaN, and are left out of neighbourhoods"
    )
    ignore_withheld: bool = _option(False, _switch, "", "withheld points get NaN, and are left out of neighbourhoods")
    units: str | None = _option(
        None, _units, "m|ft|us-ft", "of the coordinates, or horizontal then vertical: m,us-ft (default: from the file)"
    )
    precision: str = _option(
        "full",
        _precision,
        "full|compact|N",
        "mantissa bits to keep, for smaller files: 23 (full), 10 (compact) or 1 to 23",
    )
    search: str = _option("exact", _choice("exact", "cuml"), "exact|cuml", "who finds neighbours (default: exact)")
    format: str | None = _option(None, _format, "laz|las|parquet", "output format (default: the input's)")
    fields: tuple[str, ...] | None = _option(
        None, _field_names, "a,b", "the input's fields that a Parquet file carries beside x, y and z (default: all)"
    )
    model: str | None = _option(
        None, _path, "FILE|builtin", "from `lidar-dask train`, or the built-in one (default: only find the ground)"
    )
    keep_classes: tuple[int, ...] = _option(
        NOISE_CLASSES,
        _classes_or_none,
        "N,N",
        "points of these classes keep them (default: the noise classes 7,18,65,66)",
    )
    into: str | None = _option(
        None, _dimension_name, "NAME", "write the classes to this extra dimension, and keep the classification"
    )
    confidence: bool = _option(False, _switch, "", "add a column with the probability of each point's class")
    noise: bool = _option(
        False, _switch, "", "give low noise class 7, and high noise class 18 (default with the built-in model)"
    )
    withhold_noise: bool = _option(False, _switch, "", "as --noise, and also set those points' withheld flag")
    keep_ground: bool = _option(
        False, _switch, "", "class 2 is an approved ground: no point leaves it, and no other point joins it"
    )
    vegetation_heights: tuple[float, ...] = _option(
        (),
        _heights_or_none,
        "M,M|none",
        "split a model's vegetation into 3, 4 and 5 at these heights (default: 0.5,1.5 with the built-in model)",
    )
    products: tuple[str, ...] = _option(
        ("dtm", "dsm", "chm"),
        _products,
        "a,b",
        "dtm, dsm, chm (the default three), density, ground_density, class, p1 to p99, mean, sd, cover",
    )
    cell: str = _option("1", _cell, "M", "a cell's side in metres (default: 1), or in feet: 2.5ft")
    grid_origin: tuple[float, ...] | str = _option(
        (0.0, 0.0),
        _grid_origin,
        f"X,Y|{CENTRES}",
        f"a corner of any cell, in the tiles' CRS (default: 0,0); {CENTRES} puts cells' centres on round numbers",
    )
    max_gap: float = _option(
        MAX_GAP, _metres(*GAP_RANGE), "M", f"the widest void that the terrain spans, in metres (default: {MAX_GAP:g})"
    )
    min_height: float | None = _option(
        None, _metres(-1000, 1000), "M", "leave lower points out of the percentiles, mean and sd"
    )
    fill_holes: bool = _option(False, _switch, "", "fill holes of up to 3 by 3 cells in dsm and chm")
    nodata: str = _option("-9999", _nodata, "N", "the value of cells with no data (default: -9999)")
    recursive: bool = _option(False, _switch, "", "also take the tiles in subfolders, and mirror those in the output")
    bounds: tuple[float, ...] | None = _option(
        None, _bounds, "X0,Y0,X1,Y1", "run the tiles that touch this area, in their CRS; the others are context"
    )
    downloads: int = _option(8, _whole(1, 1024), "N", "tiles that the whole job downloads at once (default: 8)")
    request_rate: float | None = _option(
        None, _rate, "N", "requests a second to each server, for the whole job (default: 8 for HTTP, no limit for S3)"
    )
    scratch_limit: int = _option(
        16 * 10**9, partial(_size, least=MIN_SCRATCH), "SIZE", "for downloaded tiles, on all workers (default: 16GB)"
    )
    part_size: int | None = _option(
        None,
        _whole(100, 2**31 - 1),
        "POINTS",
        "cut files above this size into parts that run on all workers (default: above 100 M, if that gains)",
    )
    context: tuple[str, ...] = _option((), _paths, "PATH", "tiles that serve only as neighbours; repeatable")
    halo: bool = _option(True, _switch, "", "take neighbours from adjacent tiles (default)")
    buffered: bool = _option(False, _switch, "", "tiles hold copies of each other's points: count each point once")
    join_datums: bool = _option(
        False, _switch, "", "tiles in one projection are neighbours even if their datums differ"
    )
    overwrite: bool = _option(False, _switch, "", "compute every tile, replacing whatever has its output's name")
    resume: bool = _option(False, _switch, "", "with --overwrite, still keep outputs that are up to date")
    dry_run: bool = _option(False, _switch, "", "show tiles, columns and disk space, and stop")
    cluster: str | None = _option(None, _path, "FILE", "the file of a running cluster")
    detach: bool = _option(False, _switch, "", "leave the job to the cluster and return")
    device: str = _option("auto", _choice("auto", "gpu", "cpu"), "auto|gpu|cpu", "engine (default: auto)")
    workers: int | None = _option(None, _whole(1, 1024), "N", "worker processes (default: one per GPU, or one)")
    tiles_in_flight: int | None = _option(
        None, _whole(1, 64), "N", "tiles that a worker handles at once (default: from its cores and memory)"
    )
    vram_limit: int | None = _option(
        None, _size, "SIZE", "GPU memory per worker, such as 2GB (default: 85% of what is free)"
    )
    chunk_size: int | None = _option(
        None, _whole(1, 2**31 - 1), "N", "points per kernel launch (default: from free memory)"
    )
    batch_size: int = _option(4, _whole(1, 4096), "N", "chunks that come down from the GPU together (default: 4)")
    streams: int = _option(3, _whole(1, 3), "N", "CUDA streams per tile: compute, download, upload (default: 3)")
    dashboard_address: str = _option(
        "127.0.0.1:8787", _address, "HOST:PORT", "where the dashboard listens (default: 127.0.0.1:8787)"
    )
    interface: str | None = _option(
        None, str, "NAME", "network interface to listen on, such as ib0 (default: loopback)"
    )
    dtype: str = _option("float32", _dtype, "float32|float16", "of the arrays that Python callers get")

    @classmethod
    def of(cls, options: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> "Settings":
        settings = cls(**given_options(options, config))
        settings.recipe()
        return settings

    @property
    def huge_points(self) -> int:
        """A file with more is streamed, and may be cut into parts."""
        return self.part_size or HUGE_POINTS

    @property
    def part_points(self) -> int:
        return self.part_size or PART_POINTS

    def cluster_file(self) -> str:
        if self.cluster is None:
            raise RequestError("Name the cluster's file with --cluster FILE.")
        return self.cluster

    def recipe(self) -> Recipe:
        values = {option.name: getattr(self, option.name) for option in fields(Recipe) if not option.kw_only}
        values["k"] = self.k or (() if self.radius else (20,))
        return Recipe(**values)

    def map_request(self) -> MapRequest:
        return MapRequest(self.products, self.cell, self.grid_origin, self.max_gap, self.min_height, self.fill_holes)


OPTIONS = {option.name: option.metadata for option in fields(Settings)}
CLASSIFY_OPTIONS = (
    "model",
    "keep_classes",
    "into",
    "confidence",
    "noise",
    "withhold_noise",
    "keep_ground",
    "vegetation_heights",
)
RASTER_OPTIONS = ("products", "cell", "grid_origin", "max_gap", "min_height", "fill_holes", "nodata")


def given_options(options: Mapping[str, Any], config: str | os.PathLike[str] | None) -> dict[str, Any]:
    """Checks `options`, which win over the config file. None means not given."""
    path = None if config is None else Path(local_file(config, "A config file"))
    from_file = _parse(_read_config(path), f"{config}: ") if path else {}
    return from_file | _parse(options, "")


def parsed_metres(name: str, value: Any, most: float) -> float:
    """Checks an argument that is not an option."""
    return _parsed(name, _metres(0, most), value, "")


def parsed_size(name: str, value: Any) -> int | None:
    return None if value is None else _parsed(name, _size, value, "")


def _parsed(name: str, parse: Parser, value: Any, where: str) -> Any:
    try:
        return parse(value)
    except RequestError:
        raise
    except ValueError as error:
        raise RequestError(f"{where}{name} cannot be {without_secrets(repr(value))}: {error}.") from None


def _parse(options: Mapping[str, Any], where: str) -> dict[str, Any]:
    parsed = {}
    for name, value in options.items():
        if name not in OPTIONS:
            raise RequestError(f"{where}there is no option {name!r}{suggestion(name, OPTIONS)}.")
        if value is not None:
            parsed[name] = _parsed(name, OPTIONS[name]["parse"], value, where)
    return parsed


def _read_config(path: Path) -> dict[str, Any]:
    """The file's options as text: YAML's own typing would read 010 as 8, and a folder named 2024 as a number."""
    try:
        raw = path.read_bytes()
        utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        root = yaml.compose(raw.decode("utf-16" if utf16 else "utf-8-sig").expandtabs(4), yaml.SafeLoader)
    except OSError as error:
        raise RequestError(f"{path}: cannot read the config file: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise RequestError(f"{path}: the config file is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        for mark in filter(None, (getattr(error, name, None) for name in ("context_mark", "problem_mark"))):
            mark.buffer = None if "://" in mark.buffer else mark.buffer  # the line that it quotes may hold a token
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise RequestError(f"{path}: not valid YAML ({cause}). Write one `option: value` a line.") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise RequestError(f"{path}: the config file is not a list of options. Write one `option: value` a line.")

    options: dict[str, Any] = {}
    for key, node in root.value:
        name = re.sub(r"[-\s]+", "_", str(key.value).strip().lstrip("-").lower())
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise RequestError(f"{path}: {name} has options nested in it. Write every option at the top level.")
        value = [item.value for item in items] if isinstance(node, yaml.SequenceNode) else node.value
        if node.tag.endswith(":null"):
            value = None
        elif name == "no_halo":
            name, value = "halo", not _parse({"halo": value}, f"{path}: no_")["halo"]
        elif name == "radius" and isinstance(value, str) and re.fullmatch(r"[0-9]+,[0-9]+", value):
            raise RequestError(
                f"{path}: radius {value} could be one radius or two. "
                f"Write {value.replace(',', '.')} or [{value.replace(',', ', ')}]."
            )
        if name in options:
            raise RequestError(f"{path}: {name} is given twice. Remove one of them.")
        options[name] = value
    if (version := options.pop("version", CONFIG_VERSION)) not in (CONFIG_VERSION, str(CONFIG_VERSION)):
        raise RequestError(f"{path}: config version {version} is not {CONFIG_VERSION}. Upgrade lidar-dask.")
    return options
