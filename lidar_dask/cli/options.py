"""The flags of the options in `spec/settings.py`."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

from ..spec.settings import CLASSIFY_OPTIONS, OPTIONS, RASTER_OPTIONS

WORKER_OPTIONS = ("device", "workers", "tiles_in_flight", "vram_limit")
CLASSIFY_GROUP, RASTER_GROUP = "classes", "rasters"  # each belongs to one command
GROUPS = {
    RASTER_GROUP: RASTER_OPTIONS,
    CLASSIFY_GROUP: CLASSIFY_OPTIONS,
    "what to compute": (
        *("features", "k", "radius", "ground", "ground_classes", "ignore_classes", "ignore_withheld", "units"),
        *("search", "context", "halo", "buffered", "join_datums"),
    ),
    "inputs": ("recursive", "bounds", "part_size", "downloads", "request_rate", "scratch_limit"),
    "outputs": ("output", "format", "fields", "precision", "overwrite", "resume", "dry_run"),
    "where it runs": ("cluster", "detach", *WORKER_OPTIONS, "dashboard_address"),
    "GPU tuning, which never changes a result": ("chunk_size", "batch_size", "streams"),
}


def add_options(parser: Any, names: Iterable[str], helps: Mapping[str, str] | None = None) -> None:
    """`helps` has other words for the options that mean something else to this command."""
    for name in names:
        option, flags = OPTIONS[name], [f"--{name.replace('_', '-')}"]
        text = (helps or {}).get(name, option["help"]).replace("%", "%%")
        if option["metavar"]:
            action = "append" if name == "context" else "store"
            parser.add_argument(
                *(["-o"] if name == "output" else []),
                *flags,
                action=action,
                metavar=option["metavar"],
                help=text,
            )
        else:
            parser.add_argument(*flags, action=argparse.BooleanOptionalAction, help=text)
