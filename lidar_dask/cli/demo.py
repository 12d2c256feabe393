"""demo."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .. import text
from ..demo import CLASSES, write_town
from ..errors import RequestError
from ..spec.classes import LEARNERS
from ..spec.settings import Settings
from .tools import plot

TRAINING_TILES = 2  # the western third of the town
SAMPLES_PER_CLASS = 3000


def demo(output: str, tiles_only: bool, device: str | None) -> int:
    settings = Settings.of({"output": os.path.join(output, "enriched"), "device": device})
    tiles = [str(path) for path in write_town(Path(output, "tiles"))]
    print(f"Generated {text.counted(len(tiles), 'tile')} of a town in {text.printable(os.path.dirname(tiles[0]))}")
    return 0 if tiles_only else _run_jobs(tiles, output, settings)


def _run_jobs(tiles: list[str], folder: str, settings: Settings) -> int:
    from ..cluster.launch import launch  # Dask is slow to import
    from ..learning.model import Model
    from ..learning.request import classifying_request
    from ..models.libraries import require_learner
    from ..planning.plan import make_plan
    from ..products.classes import Classes
    from ..products.features import Features
    from ..products.rasters import Rasters
    from .jobs import run, show_cluster
    from .train import train

    model = os.path.join(folder, "town.model")
    if os.path.exists(model) and Model.load(model).classes != CLASSES:
        raise RequestError(f"{model} is not the demo's own. Choose another folder with -o.")
    options: dict[str, Any] = {"device": settings.device}
    with launch(settings) as client:
        show_cluster(client)

        def add_features() -> int:
            status = run(lambda: make_plan(tiles, Features(settings)), client=client)[1]
            return status or plot([settings.output], "planarity", os.path.join(folder, "planarity.png"))

        def fit_model() -> int:
            if os.path.exists(model):
                print(Model.load(model))
                return 0
            labelled, context = tiles[:TRAINING_TILES], tiles[TRAINING_TILES:]
            return train(
                labelled, model, CLASSES, SAMPLES_PER_CLASS, 0, LEARNERS[0], client=client, context=context, **options
            )

        def classify(with_model: str | None, subfolder: str, picture: str) -> int:
            output = os.path.join(folder, subfolder)
            product = Classes(*classifying_request(options | {"model": with_model, "output": output}, None))
            status = run(lambda: make_plan(tiles, product), client=client)[1]
            return status or plot([output], None, os.path.join(folder, picture))

        def make_maps() -> int:
            maps = os.path.join(folder, "maps")
            wanted = {"output": maps, "products": "dtm,chm", "cell": 0.5, "fill_holes": True}
            status = run(lambda: make_plan(tiles, Rasters.of(options | wanted, None)), client=client)[1]
            for name, picture in (("dtm", "terrain.png"), ("chm", "canopy.png")):
                status = status or plot([os.path.join(maps, f"{name}.vrt")], None, os.path.join(folder, picture))
            return status

        steps: dict[str, Callable[[], int]] = {"Features of every point": add_features}
        try:
            if not os.path.exists(model):
                require_learner()
        except RequestError as error:
            print(f"The demo leaves out its model, and finds only the ground. {text.printable(error)}")
            steps["The ground of the whole town"] = partial(classify, None, "ground", "ground.png")
        else:
            steps["A model, from the labels of the western third"] = fit_model
            steps["Classes for the whole town"] = partial(classify, model, "classified", "classes.png")
        steps["Its terrain and canopy"] = make_maps
        for title, step in steps.items():
            print(f"\n{title}:")
            if status := step():
                return status
    return 0
