"""plot, features and bench."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from .. import text
from ..errors import RequestError
from ..spec.features import FEATURES, LEGEND


def plot(paths: list[str], feature: str | None, output: str | None, section: str | None = None) -> int:
    from ..plot import default_column, draw, draw_section

    if output and not output.lower().endswith(".png"):
        raise RequestError(f"{output} is not the name of a PNG. End it with .png.")
    feature, view = feature or default_column(paths), "" if section is None else "_section"
    target = output or f"{Path(os.path.abspath(paths[0])).name.partition('.')[0]}_{feature}{view}.png"
    figure = draw(paths, feature) if section is None else draw_section(paths, feature, _ends_of(section))
    try:
        figure.savefig(target)
    except OSError as error:
        raise RequestError(f"{target} cannot be written: {error.strerror}. Choose another place with -o.") from None
    print(f"Picture: {text.printable(target)}")
    return 0


def _ends_of(section: str) -> list[float]:
    with suppress(ValueError):
        ends = [float(number) for number in section.split(",")]
        if len(ends) == 4 and all(map(math.isfinite, ends)) and ends[:2] != ends[2:]:
            return ends
    raise RequestError(f"--section cannot be {section!r}: give two different points, as x0,y0,x1,y1.")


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
