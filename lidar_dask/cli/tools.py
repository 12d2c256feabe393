"""plot, features and bench."""

import os
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from .. import text
from ..errors import RequestError
from ..spec.features import FEATURES, LEGEND


def plot(paths: list[str], feature: str | None, output: str | None) -> int:
    from ..plot import default_column, draw

    if output and not output.lower().endswith(".png"):
        raise RequestError(f"{output} is not the name of a PNG. End it with .png.")
    feature = feature or default_column(paths)
    target = output or f"{Path(os.path.abspath(paths[0])).name.partition('.')[0]}_{feature}.png"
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
