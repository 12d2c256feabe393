"""demo."""

import os
from pathlib import Path
from typing import Any

from .. import text
from ..demo import write_town
from ..spec.settings import Settings
from .tools import plot


def demo(output: str, tiles_only: bool, device: str | None) -> int:
    settings = Settings.of({"output": os.path.join(output, "enriched"), "device": device})
    tiles = [str(path) for path in write_town(Path(output, "tiles"))]
    print(f"Generated {text.counted(len(tiles), 'tile')} of a town in {text.printable(os.path.dirname(tiles[0]))}")
    return 0 if tiles_only else _run_jobs(tiles, output, settings)


def _run_jobs(tiles: list[str], folder: str, settings: Settings) -> int:
    from ..cluster.launch import launch  # Dask is slow to import
    from ..learning.request import classifying_request
    from ..planning.plan import make_plan
    from ..products.classes import Classes
    from ..products.features import Features
    from ..products.rasters import Rasters
    from .jobs import run, show_cluster

    trained = os.path.join(folder, "town.model")  # an earlier release's demo left one, and made its classes with it
    model = trained if os.path.exists(trained) else "builtin"
    options: dict[str, Any] = {"device": settings.device}
    with launch(settings) as client:
        show_cluster(client)

        def add_features() -> int:
            status = run(lambda: make_plan(tiles, Features(settings)), client=client)[1]
            return status or plot([settings.output], "planarity", os.path.join(folder, "planarity.png"))

        def classify() -> int:
            output = os.path.join(folder, "classified")
            product = Classes(*classifying_request(options | {"model": model, "output": output}, None))
            status = run(lambda: make_plan(tiles, product), client=client)[1]
            return status or plot([output], None, os.path.join(folder, "classes.png"))

        def make_maps() -> int:
            maps = os.path.join(folder, "maps")
            wanted = {"output": maps, "products": "dtm,chm", "cell": 0.5, "fill_holes": True}
            status = run(lambda: make_plan(tiles, Rasters.of(options | wanted, None)), client=client)[1]
            for name, picture in (("dtm", "terrain.png"), ("chm", "canopy.png")):
                status = status or plot([os.path.join(maps, f"{name}.vrt")], None, os.path.join(folder, picture))
            return status

        steps = {
            "Features of every point": add_features,
            "Its classes": classify,
            "Its terrain and canopy": make_maps,
        }
        for title, step in steps.items():
            print(f"\n{title}:")
            if status := step():
                return status
    return 0
