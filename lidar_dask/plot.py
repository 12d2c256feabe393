"""Draws a raster, or a column or the classes of some outputs: from above, or as a vertical section."""

import os
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, LightSource, LinearSegmentedColormap, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from . import text
from .errors import RequestError, TileError
from .formats.extra_bytes import Schema, read_dimensions
from .formats.fields import own_fields
from .formats.provenance import read_existing
from .formats.records import points_per_call, read_records
from .formats.source import read_outline
from .formats.streamed import stream_source
from .spec.classes import VEGETATION, Class
from .spec.colours import CLASS_COLOURS, SPARE_COLOURS
from .spec.features import FEATURES
from .storage import store_for

SUFFIXES = (".las", ".laz", ".parquet")
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt")
MAX_PIXELS = 1100  # along the longer side
POINTS_PER_PIXEL = 3
MOST_HELD = 4 * MAX_PIXELS**2
POINTS_PER_READ = 1 << 20
NO_POINTS = "#e6e6e6"
SECTION_SLENDERNESS = 100  # a section is so many times as long as it is thick
MOST_IN_SECTION = 500_000  # points that are drawn
SHADED = ("dtm", "dsm")
RELIEF = LinearSegmentedColormap.from_list("relief", ["#4d8a6a", "#9dbb78", "#e6d9a0", "#c49a6c", "#f4efe9"])
CANOPY = LinearSegmentedColormap.from_list("canopy", ["#fbf9e8", "#a6d183", "#2f8f52", "#0b3a36"])
SUN = LightSource(azdeg=315, altdeg=45)
Extent = tuple[float, float, float, float]


def _files(paths: Sequence[str]) -> list[str]:
    return [
        file
        for path in paths
        for file in (
            sorted(os.path.join(path, n) for n in os.listdir(path) if n.lower().endswith(SUFFIXES))
            if os.path.isdir(path)
            else [path]
        )
    ]


def _how_made(paths: Sequence[str]) -> dict[str, Any]:
    """The settings of the first file, if it is an output of ours."""
    for file in _files(paths)[:1]:
        try:
            made = read_existing(file).provenance
        except (TileError, OSError) as error:
            raise RequestError(f"{file}: {error}") from None
        return made.settings if made else {}
    return {}


def _is_raster(paths: Sequence[str]) -> bool:
    return any(path.lower().endswith(RASTER_SUFFIXES) for path in paths)


def default_column(paths: Sequence[str]) -> str:
    if _is_raster(paths):
        return "map"
    made = _how_made(paths)
    if "model" in made or not (made or _has_planarity(paths)):
        return made.get("into") or "classification"
    return "planarity"


def _has_planarity(paths: Sequence[str]) -> bool:
    """Of files that another program wrote, or saved again."""
    first = next(iter(_files(paths)), "")
    try:
        if first.lower().endswith(".parquet"):
            return "planarity" in pq.read_schema(first).names
        return bool(first) and any(each.name == "planarity" for each in read_dimensions(read_outline(first).header)[0])
    except (TileError, pa.ArrowInvalid, OSError) as error:
        raise RequestError(f"{first}: {error}") from None


def draw(paths: Sequence[str], feature: str | None) -> Figure:
    """From above, where each pixel shows its highest point."""
    if _is_raster(paths):
        return _draw_raster(paths, feature)
    files, feature = _files(paths), feature or default_column(paths)
    points, count = np.empty((4, 0)), 0
    for part in _read_all(files, feature):
        points, count = np.hstack([points, part]), count + part.shape[1]
        if points.shape[1] > MOST_HELD:
            points = _highest(points, _pixel(points, count) / 1.5)
    if not count:
        raise RequestError(f"There are no points to draw in {text.some(list(paths)) or 'no files'}.")

    pixel = _pixel(points, count)
    x, y, _, values = _highest(points, pixel)
    columns, rows = (np.floor(axis / pixel).astype(np.int64) for axis in (x, y))
    image = np.full((np.ptp(rows) + 1, np.ptp(columns) + 1), np.nan)
    image[rows - rows.min(), columns - columns.min()] = values

    extent = columns.min() * pixel, (columns.max() + 1) * pixel, rows.min() * pixel, (rows.max() + 1) * pixel
    subject = os.path.basename(files[0]) if len(files) == 1 else text.counted(len(files), "tile")
    figure, axes = _map_figure(image, f"{feature}: {subject}, {text.points(count)} points")
    made = _how_made(paths)
    if feature in ("classification", made.get("into")):
        _show_classes(axes, image, extent, _are_predicted(made, feature))
    else:
        _show_values(axes, image, extent, _feature_label(feature), colormaps["viridis"])
    return figure


def draw_section(paths: Sequence[str], feature: str | None, ends: Sequence[float]) -> Figure:
    """The points near the line from x0, y0 to x1, y1, seen from the side."""
    if _is_raster(paths):
        raise RequestError("A section is of points. Give LAS, LAZ or Parquet files, or leave --section out.")
    files, feature, start = _files(paths), feature or default_column(paths), np.array(ends[:2])[:, None]
    length = float(np.hypot(*(east_north := np.subtract(ends[2:], ends[:2]))))
    (east, north), thickness = east_north / length, length / SECTION_SLENDERNESS
    inside = [np.empty((3, 0))]
    for part in _read_all(files, feature):
        along, across = np.array([[east, north], [-north, east]]) @ (part[:2] - start)
        is_inside = (along >= 0) & (along <= length) & (np.abs(across) <= thickness / 2)
        inside.append(np.vstack([along, part[2:]])[:, is_inside])
    points = np.hstack(inside)
    if not (count := points.shape[1]):
        raise RequestError(f"No point lies within {thickness / 2:.3g} of that line. Give its ends in the tiles' CRS.")
    along, z, values = points[:, :: -(-count // MOST_IN_SECTION)]

    figure = Figure(figsize=(11, 4), dpi=130, layout="compressed")
    axes = figure.subplots()
    axes.set_title(text.printable(f"{feature}: {text.points(count)} points, {thickness:.3g} thick"), parse_math=False)
    axes.set(xlabel=f"distance from {ends[0]:.10g}, {ends[1]:.10g}", ylabel="z", xlim=(0, length))
    dots: dict[str, Any] = {"s": float(np.clip(30_000 / len(z), 0.5, 8)), "linewidths": 0}
    made = _how_made(paths)
    if feature in ("classification", made.get("into")):
        for code, colour in _class_legend(axes, values, _are_predicted(made, feature)).items():
            axes.scatter(along[values == code], z[values == code], color=colour, **dots)
    else:
        shown = axes.scatter(along, z, c=values, norm=_usual_range(values), **dots)
        figure.colorbar(shown).set_label(_feature_label(feature), parse_math=False)
    return figure


def _are_predicted(made: dict[str, Any], feature: str) -> bool:
    """Whether a model gave these classes, and did not split its vegetation by height."""
    return "model" in made and "vegetation_heights" not in made and feature == (made.get("into") or "classification")


def _feature_label(feature: str) -> str:
    units = (known.unit for known in FEATURES.values() if feature.startswith(known.name) and known.unit)
    return _label(feature, next(units, ""))


def _draw_raster(paths: Sequence[str], feature: str | None) -> Figure:
    import rasterio  # slow to import

    if len(paths) > 1 or feature not in (None, default_column(paths)):
        raise RequestError("A raster is drawn alone, and has no features. Give one .tif, or a mosaic such as dtm.vrt.")
    try:
        with rasterio.open(paths[0]) as raster:
            shape = tuple(-(-side // -(-max(raster.shape) // MAX_PIXELS)) for side in raster.shape)
            image = raster.read(1, out_shape=shape, masked=True).astype(float).filled(np.nan)[::-1]
            (west, south, east, north), cell = raster.bounds, raster.res[0]
            name, unit = raster.descriptions[0] or "value", raster.units[0] or ""
    except rasterio.errors.RasterioError as error:
        raise RequestError(f"{paths[0]} cannot be read as a raster: {error.__cause__ or error}") from None
    figure, axes = _map_figure(image, f"{os.path.basename(paths[0])}: cells of {cell:g}")
    extent, label = (west, east, south, north), _label(name, unit)
    if name == "class":
        _show_classes(axes, image, extent, are_predicted=False)
    elif name in SHADED and min(image.shape) > 1:
        _show_relief(axes, image, extent, label)
    else:
        _show_values(axes, image, extent, label, CANOPY if name == "chm" else colormaps["viridis"])
    return figure


def _map_figure(image: np.ndarray, title: str) -> tuple[Figure, Axes]:
    height = float(np.clip(7.2 * image.shape[0] / image.shape[1] + 0.8, 3, 10))
    figure = Figure(figsize=(9, height), dpi=130, layout="compressed")
    axes = figure.subplots()
    axes.set_title(text.printable(title), parse_math=False)
    axes.set(xlabel="x", ylabel="y")
    axes.ticklabel_format(useOffset=False, style="plain")
    return figure, axes


def _label(name: str, unit: str) -> str:
    return text.printable(name + (f" ({unit})" if unit else ""))


def _usual_range(image: np.ndarray) -> Normalize:
    return Normalize(*np.nanpercentile(image, [1, 99])) if np.isfinite(image).any() else Normalize(0, 1)


def _show_relief(axes: Axes, image: np.ndarray, extent: Extent, label: str) -> None:
    """Heights in colour, lit from the north-west."""
    north, east = np.nan_to_num(np.gradient(image, (extent[1] - extent[0]) / image.shape[1]))
    normals = np.stack([-east, -north, np.ones_like(east)], axis=-1)
    light = (normals @ SUN.direction / np.linalg.norm(normals, axis=-1) / SUN.direction[2]).clip(0)
    colours = ScalarMappable(_usual_range(image), RELIEF)
    picture = (colours.to_rgba(image)[..., :3] * (0.25 + 0.7 * light[..., None])).clip(0, 1)
    picture[np.isnan(image)] = to_rgb(NO_POINTS)
    axes.imshow(picture, origin="lower", extent=extent)
    axes.figure.colorbar(colours, ax=axes).set_label(label, parse_math=False)


def _show_values(axes: Axes, image: np.ndarray, extent: Extent, label: str, colours: Colormap) -> None:
    colours = colours.with_extremes(bad=NO_POINTS)
    shown = axes.imshow(image, colours, _usual_range(image), origin="lower", extent=extent, interpolation="nearest")
    axes.figure.colorbar(shown).set_label(label, parse_math=False)


def _show_classes(axes: Axes, image: np.ndarray, extent: Extent, are_predicted: bool) -> None:
    picture = np.full((*image.shape, 3), to_rgb(NO_POINTS))
    for code, colour in _class_legend(axes, image, are_predicted).items():
        picture[image == code] = to_rgb(colour)
    axes.imshow(picture, origin="lower", extent=extent, interpolation="nearest")


def _class_legend(axes: Axes, classes: np.ndarray, are_predicted: bool) -> dict[int, str]:
    """Returns each class's colour. A model with only one class of vegetation gives it to plants of every height."""
    codes, spare = np.unique(classes[np.isfinite(classes)]).astype(int).tolist(), cycle(SPARE_COLOURS)
    merged = VEGETATION if are_predicted and len(VEGETATION.intersection(codes)) == 1 else set()
    colours = {code: CLASS_COLOURS.get(code) or next(spare) for code in codes}
    names = {code: str(Class(code, tuple(merged) if code in merged else (code,))) for code in codes}
    keys = [Patch(color=colours[code], label=names[code]) for code in codes]
    axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, borderaxespad=0)
    return colours


def _pixel(points: np.ndarray, count: int) -> float:
    width, height = np.ptp(points[:2], axis=1)
    return max(max(width, height) / MAX_PIXELS, float(np.sqrt(width * height * POINTS_PER_PIXEL / count))) or 1.0


def _highest(points: np.ndarray, pixel: float) -> np.ndarray:
    columns, rows = np.floor(points[:2] / pixel).astype(np.int64)
    cells = (rows - rows.min()) * (np.ptp(columns) + 1) + columns - columns.min()
    tops = np.full(cells.max() + 1, -np.inf)
    np.maximum.at(tops, cells, points[2])
    return points[:, points[2] == tops[cells]]


def _read_all(files: Sequence[str], feature: str) -> Iterator[np.ndarray]:
    for file in files:
        try:
            yield from _read(file, feature)
        except (TileError, pa.ArrowInvalid, OSError) as error:
            raise RequestError(f"{file}: {error}") from None


def _read(path: str, feature: str) -> Iterator[np.ndarray]:
    """Parts of the file, as rows of x, y, z and the feature."""

    def check(names: Sequence[str]) -> None:
        if feature not in names:
            raise TileError(f"It has no column {feature}{text.suggestion(feature, names)}. It has {', '.join(names)}.")

    wanted = ["x", "y", "z", feature]
    if path.lower().endswith(".parquet"):
        file = pq.ParquetFile(path)
        check(file.schema_arrow.names)
        for batch in file.iter_batches(POINTS_PER_READ, columns=list(dict.fromkeys(wanted))):
            yield np.array([batch[name].to_numpy(zero_copy_only=False) for name in wanted], float)
        return
    with store_for(path).open(path) as tile:
        source = stream_source(tile, None, "")
        source.layers  # noqa: B018  (a file whose layers are damaged is refused here)
        schema = Schema.of(source.header, ())
        check(list(own_fields(source.header, schema)))
        for part in source.chunks.batches(max(points_per_call(), POINTS_PER_READ)):
            fields = own_fields(source.header, schema, read_records(source, part))
            yield np.array([np.ma.filled(fields[name].astype(float), np.nan) for name in wanted])
