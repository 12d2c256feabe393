"""Keeps a running job's record: for its report, for its progress bar, and for the dashboard."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .. import text
from .._version import VERSION
from ..cluster.scheduler_plugin import MAX_MAP_TILES
from ..planning.plan import Plan
from ..reporting.report import FILE_NAME, FORMAT_VERSION, Report
from ..storage.atomic import partial_file
from ..tiles.footprints import Footprint, main_box
from .tasks import Outcome

FROM_METER = ("uploads", "upload_bytes", "downloads", "download_bytes", "peak_bytes", "chunks", "batches", "pieces")


class Journal:
    def __init__(self, plan: Plan, publish: Callable[[dict[str, Any]], None]) -> None:
        self._plan, self._publish = plan, publish
        self._started = self._computing = time.time()
        self.spans: list[tuple[str, float, float]] | None = None  # every stage of every task, if asked for
        self.phase, self.stopped = "locating", ""
        self.notes: list[str] = []
        self.located = self.to_locate = 0
        self._tally = dict.fromkeys(("done", "kept", "failed"), 0)
        self._points_done, self._points_left = 0, sum(tile.points for tile in plan.tiles if not tile.context)
        self._ended: float | None = None
        self.entries = {number: self._entry(number) for number, tile in enumerate(plan.tiles) if not tile.context}

    def _entry(self, number: int) -> dict[str, Any]:
        tile = self._plan.tiles[number]
        return {
            "input": tile.path,
            "output": tile.output,
            "context": tile.context,
            "status": "pending",
            "points": tile.points,
            **dict.fromkeys(("error", "engine", "worker", "decoder", "encoder", "halo_points", "output_bytes")),
            "missing_neighbors": [],
            "notes": [],
            "seconds": {},
            **dict.fromkeys(FROM_METER, 0),
        }

    def announce(self, client: str, footprints: dict[int, Footprint]) -> None:
        tiles = self._plan.tiles
        shown = [
            [
                number,
                text.printable(tiles[number].name),
                main_box(footprints[number]) if footprints.get(number) else tiles[number].claimed,
            ]
            for number in list(self.entries)[:MAX_MAP_TILES]
        ]
        self._publish(
            {"client": client, "folder": text.printable(self._plan.folder), "map": shown, "progress": self.progress()}
        )

    def prepared(self, number: int, outcome: Outcome) -> None:
        """Counts the locating or the lending of a tile towards its figures."""
        if self.spans is not None:
            self.spans += outcome.meter.spans
        if number not in self.entries:
            return
        entry, stats = self.entries[number], outcome.meter.stats()
        entry["seconds"] = {
            stage: round(entry["seconds"].get(stage, 0) + value, 6) for stage, value in stats["seconds"].items()
        }
        for name in FROM_METER:
            entry[name] = (
                max(entry[name], stats[name]) if name in ("peak_bytes", "pieces") else entry[name] + stats[name]
            )
        entry["notes"] = list(dict.fromkeys(entry["notes"] + stats["notes"]))

    def start_computing(self) -> None:
        self.phase, self._computing = "running", time.time()

    def settle(
        self, number: int, status: str, outcome: Outcome | None = None, missing: list[str] | None = None
    ) -> None:
        tile = self._plan.tiles[number]
        entry = self.entries.setdefault(number, self._entry(number))  # a context tile is listed only if it fails
        if entry["status"] == "failed":
            return
        if entry["status"] != "pending":  # it has its output, but then failed to lend its borders
            self._tally[entry["status"]] -= 1
        elif not tile.context:
            self._points_left -= tile.points
        entry["status"] = status
        self._tally[status] += 1
        self._points_done += tile.points if status == "done" else 0
        if missing and status != "failed":
            entry["missing_neighbors"] = missing
            entry["notes"].append(
                f"It lacks a halo from {text.some(missing)}, and has a seam there. "
                "Run the job again with that whole, and among its tiles or its --context."
            )
        news: dict[str, Any] = {"tile": number, "status": status}
        if outcome is not None:
            self.prepared(number, outcome)
            details = dict(outcome.value or {})
            footprint = details.pop("footprint", None)
            entry.update(details, error=outcome.error, engine=outcome.engine or None, worker=outcome.worker or None)
            figures = ("seconds", "upload_bytes", "download_bytes", "engine", "decoder", "encoder")
            news |= {name: entry[name] for name in figures} | {"name": text.printable(tile.name)}
            news |= {"error": text.printable(outcome.error or "")} | ({"box": main_box(footprint)} if footprint else {})
        self._publish({**news, "progress": self.progress()})

    def progress(self) -> dict[str, Any]:
        now = self._ended or time.time()
        rate = self._points_done / (now - self._computing) if self._points_done else None
        return {
            "id": self._plan.id,
            "state": self.phase,
            "tiles": len(self.entries),
            **self._tally,
            **({"located": self.located, "to_locate": self.to_locate} if self.phase == "locating" else {}),
            "points_done": self._points_done,
            "points_left": self._points_left,
            "points_per_second": rate,
            "seconds": now - self._started,
            "seconds_left": 0.0 if self._ended else rate and self._points_left / rate,
        }

    def close(self) -> Report:
        plan, self._ended = self._plan, time.time()
        self.phase = "stopped" if self.stopped else "failed" if self._tally["failed"] else "done"
        return Report(
            {
                "version": FORMAT_VERSION,
                "software": f"lidar-dask {VERSION}",
                "job": plan.id,
                "folder": plan.folder,
                "started": datetime.fromtimestamp(self._started, UTC).isoformat(timespec="seconds"),
                "seconds": round(self._ended - self._started, 6),
                "stopped": self.stopped or None,
                "settings": json.loads(json.dumps({**asdict(plan.settings), "k": plan.settings.recipe().k})),
                "columns": [column.name for column in plan.settings.recipe().columns],
                "estimated_bytes": plan.needed_bytes,
                "notes": self.notes,
                "tiles": [self.entries[number] for number in sorted(self.entries)],
            }
        )

    def save(self, report: Report) -> None:
        with partial_file(Path(self._plan.folder, FILE_NAME)) as file:
            file.write(0, [json.dumps(report.to_dict(), indent=1).encode()])
