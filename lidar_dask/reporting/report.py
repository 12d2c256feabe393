"""A job's report. docs/formats.md describes the file."""

import html
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import text
from ..errors import RequestError
from ..machine.metrics import STAGES
from ..spec.functions import DONE
from ..spec.recipe import NOISE_CLASSES, WATER_CLASSES
from ..spec.url import absolute, is_url
from ..storage import store_for
from ..tiles.copies import with_one_edge_note
from .records import name_of
from .scores import class_lines, scores_of_job

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
FILE_NAME = "_report.json"
MOST_SHOWN = 20
MUCH_WATER = 0.01  # of a tile's points, from which it gets a note


class Report:
    """What a job did. `Job.wait` returns one, and `Report.load` reads one back."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Reads the report in an output folder, or a report's file."""
        file = absolute(path) if is_url(str(path)) else os.fspath(path)
        is_folder = not file.endswith(".json") if is_url(file) else os.path.isdir(file)
        file = os.path.join(file, FILE_NAME) if is_folder else file
        try:
            data = json.loads(_contents(file))
            version = data["version"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RequestError(
                f"{file} is not a report that can be read ({error}). Run the job again to get one."
            ) from None
        if version != FORMAT_VERSION:
            raise RequestError(f"{file} has format version {version}. Upgrade lidar-dask to read it.")
        return cls(data)

    @property
    def ok(self) -> bool:
        """Whether no tile failed or is left to do, and the job ran to its end."""
        return not self._data.get("stopped") and all(tile["status"] in ("done", "kept") for tile in self.tiles)

    @property
    def tiles(self) -> list[dict[str, Any]]:
        return self._data["tiles"]

    @property
    def failed(self) -> list[dict[str, Any]]:
        return self._having("failed")

    @property
    def outputs(self) -> list[Any]:
        """Each is a `Path`, or in a bucket a URL."""
        paths = [tile["output"] for tile in self._having("done", "kept") if not tile["output"].endswith(DONE)]
        return [path if is_url(path) else Path(path) for path in paths]

    @property
    def scores(self) -> dict[str, Any] | None:
        """Of a job that classified tiles with labels: `iou` by class, `mean_iou`, `accuracy` and `confusion`."""
        scores = scores_of_job(self._data)
        return scores.to_dict() if scores else None

    def to_dict(self) -> dict[str, Any]:
        """The contents of `_report.json`."""
        return self._data

    def table(self) -> "pd.DataFrame":
        """A row for each tile, with its seconds by stage."""
        import pandas as pd

        names = ("status", "points", "engine", "decoder", "encoder", "output", "error")
        rows = [
            {
                "tile": text.printable(name_of(tile)),
                **{name: text.printable(tile[name]) if isinstance(tile[name], str) else tile[name] for name in names},
                **{stage: tile["seconds"].get(stage) for stage in STAGES},
            }
            for tile in self.tiles
        ]
        return pd.DataFrame(rows)

    def plot(self, feature: str | None = None) -> "Figure":
        """A map of one column of all the outputs, from above: by default planarity, or a classify job's classes.

        Of a raster job, the mosaic of one product: by default the first.
        """
        from ..plot import draw

        if products := (self._data["settings"].get("purpose") or {}).get("products"):
            return draw([os.path.join(self._data["folder"], f"{feature or products[0]}.vrt")], None)
        return draw(list(map(str, self.outputs)), feature)

    def _having(self, *statuses: str) -> list[dict[str, Any]]:
        return [tile for tile in self.tiles if tile["status"] in statuses]

    def _lines(self) -> list[str]:
        data, done = self._data, self._having("done")
        notes = defaultdict(list)
        for tile in self.tiles:
            for note in tile["notes"]:
                notes[note].append(name_of(tile))
        lines = _shortened(
            [f"Note: {note}" for note in data["notes"]]
            + [f"Note on {text.tiles(names)}: {note}" for note, names in with_one_edge_note(notes).items()]
        )
        lines += self._seam_lines() + self._noise_lines() + self._water_lines() + class_lines(data)
        lines += _shortened([f"Failed: {name_of(tile)}: {tile['error']}" for tile in self.failed])
        points, seconds = sum(tile["points"] for tile in done), data["seconds"]
        summary = f"{text.counted(len(done), 'tile')} done"
        if done:
            summary += (
                f" ({text.points(points)} points in {text.duration(seconds)}, {text.points(points / seconds)} points/s)"
            )
        for status, words in (("kept", "already up to date"), ("failed", "failed"), ("pending", "not started")):
            summary += f", {count:,} {words}" if (count := len(self._having(status))) else ""
        lines += [f"Stopped: {data['stopped']}"] if data["stopped"] else []
        is_sampling = {"per_class", "squares"} & set(data["settings"].get("purpose") or ())  # in a temporary folder
        where = "" if data["settings"]["dry_run"] or is_sampling else f" Outputs are in {data['folder']}"
        return [text.printable(line) for line in [*lines, f"{summary}.{where}", *self._no_height_lines()]]

    def _no_height_lines(self) -> list[str]:
        found = {tile.get("has_heights") for tile in self._having("done", "kept") if tile["points"]}
        classes = ",".join(map(str, self._data["settings"]["ground_classes"]))
        return [
            f"Every height is NaN, because no tile has ground (class {classes}). Run the job again with "
            "--ground auto --overwrite, or name the ground's classes with --ground-classes."
        ] * (found == {False} and self._data["settings"].get("ground") != "auto")

    def _water_lines(self) -> list[str]:
        tiles = [tile for tile in self.tiles if (tile.get("water_points") or 0) > MUCH_WATER * tile["points"]]
        ground = self._data["settings"]["ground_classes"]
        water, bed = (",".join(map(str, sorted({*ground, code}))) for code in WATER_CLASSES)
        return [
            f"Note on {_names(tiles)}: {text.counted(sum(tile['water_points'] for tile in tiles), 'point')} of water "
            f"or of a sea bed did not count as ground, so heights there are measured from the shore. For heights above "
            f"the water, give --ground-classes {water} --overwrite; above the bed, --ground-classes {bed} --overwrite."
        ] * bool(tiles)

    def _seam_lines(self) -> list[str]:
        seamed = [tile for tile in self._having("done", "kept") if tile["missing_neighbors"]]
        missing = sorted({name for tile in seamed for name in tile["missing_neighbors"]})
        return [f"Note on {_names(seamed)}: It lacks a halo from {text.some(missing)}, and has a seam."] * bool(seamed)

    def _noise_lines(self) -> list[str]:
        lines, classes = [], sorted({*NOISE_CLASSES, *self._data["settings"]["ignore_classes"]})
        for key, what, option in (
            ("withheld_points", "withheld", "--ignore-withheld"),
            ("noise_points", "in a noise class", f"--ignore-classes {','.join(map(str, classes))}"),
        ):
            if tiles := [tile for tile in self.tiles if tile.get(key)]:
                count = text.counted(sum(tile[key] for tile in tiles), "point")
                lines.append(
                    f"Note on {_names(tiles)}: {count} {what} took part like any other, and may spoil heights. "
                    f"To leave them out, give {option} --overwrite."
                )
        return lines

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def __repr__(self) -> str:
        return f"<Report: {self._lines()[-1]}>"

    def _repr_html_(self) -> str:
        table = (
            self.table()
            .drop(columns=["output", "error"])
            .to_html(max_rows=MOST_SHOWN, index=False, float_format="%.3f", na_rep="")
        )
        return "".join(f"<p>{html.escape(line)}</p>" for line in self._lines()) + table


def _contents(file: str) -> bytes:
    if not is_url(file):
        return Path(file).read_bytes()
    with store_for(file).open(file) as remote:
        return remote.read(0, remote.size)


def _names(tiles: list[dict[str, Any]]) -> str:
    return text.tiles([name_of(tile) for tile in tiles])


def save_report(report: Report) -> None:
    path = os.path.join(report.to_dict()["folder"], FILE_NAME)
    with store_for(path).create(path) as file:
        file.write(0, [json.dumps(report.to_dict(), indent=1).encode()])


def _shortened(lines: list[str]) -> list[str]:
    return (
        lines
        if len(lines) <= MOST_SHOWN
        else [*lines[:MOST_SHOWN], f"... and {len(lines) - MOST_SHOWN:,} more, in {FILE_NAME}"]
    )
