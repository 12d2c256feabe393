"""A job's progress in words, alike on the terminal, in notebooks and on the dashboard."""

from typing import Any

from .. import text
from .report import Report


def at_end(report: Report) -> dict[str, Any]:
    """The progress of a job of which only the report is left."""
    data = report.to_dict()
    points = {
        status: [0 if tile["context"] else tile["points"] for tile in report.tiles if tile["status"] == status]
        for status in ("done", "kept", "failed", "pending")
    }
    return {
        "id": data["job"],
        "state": "stopped" if data["stopped"] else "failed" if points["failed"] else "done",
        "tiles": len(report.tiles),
        **{status: len(points[status]) for status in ("done", "kept", "failed")},
        "points_done": sum(points["done"]),
        "points_left": sum(points["pending"]),
        "points_per_second": sum(points["done"]) / data["seconds"] or None,
        "seconds": data["seconds"],
        "seconds_left": 0.0,
    }


def finished(progress: dict[str, Any]) -> int:
    return progress["done"] + progress["kept"] + progress["failed"]


def describe(progress: dict[str, Any]) -> str:
    if progress["state"] == "locating":
        return f"locating tiles, {progress['located']:,}/{progress['to_locate']:,}"
    parts = [progress["state"], f"{finished(progress):,}/{progress['tiles']:,} tiles"]
    parts += [f"{progress['failed']:,} failed"] if progress["failed"] else []
    if progress["points_per_second"]:
        parts.append(f"{text.points(progress['points_per_second'])} points/s")
        parts += [f"{text.duration(progress['seconds_left'])} left"] if progress["state"] == "running" else []
    return ", ".join(parts)
