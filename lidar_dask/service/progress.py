"""A job's progress in words, alike on the terminal, in notebooks and on the dashboard."""

from typing import Any

from .. import text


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
