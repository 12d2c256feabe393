"""demo, plot, features and bench."""

import os
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from .. import text
from ..errors import RequestError
from ..spec.features import FEATURES, LEGEND
from ..spec.settings import Settings


def demo(output: str, tiles_only: bool, device: str | None) -> int:
    from ..demo import write_town

    settings = Settings.of({"output": os.path.join(output, "enriched"), "device": device})
    tiles = write_town(Path(output, "tiles"))
    print(f"Generated {text.counted(len(tiles), 'tile')} of a town in {text.printable(tiles[0].parent)}")
    if tiles_only:
        return 0
    from .jobs import run

    report, status = run(list(map(str, tiles)), settings)
    return status or plot(list(map(str, report.outputs)), "planarity", os.path.join(output, "planarity.png"))  # type: ignore[union-attr]


def plot(paths: list[str], feature: str, output: str | None) -> int:
    from ..plot import draw

    target = output or f"{Path(os.path.abspath(paths[0])).name.partition('.')[0]}_{feature}.png"
    if not target.lower().endswith(".png"):
        raise RequestError(f"{target} is not the name of a PNG. End it with .png.")
    figure = draw(paths, feature)
    try:
        figure.savefig(target)
    except OSError as error:
        raise RequestError(f"{target} cannot be written: {error.strerror}. Choose another place with -o.") from None
    print(f"Picture: {text.printable(target)}")
    return 0


def features() -> int:
    table = Table("Set", "Name", "Unit", "Formula", box=None)
    table.columns[1].no_wrap = True
    for feature in FEATURES.values():
        table.add_row(feature.tier, feature.name, feature.unit, feature.formula)
    console = Console(highlight=False, markup=False)
    console.print(table, f"\n{LEGEND}")
    return 0


def bench(**options: Any) -> int:
    from ..bench import run

    for line in run(**options):
        print(line)
    return 0
