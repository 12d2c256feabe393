"""Where the time of a job's latest tiles went."""

from typing import Any

from bokeh.models import ColumnDataSource, HoverTool

from ... import text
from ...reporting.records import TileRecord
from .style import chart, legend, panel, text_block, tooltip

BARS = {  # label: colour, and the stages that it adds up
    "read": ("#9ecae1", ("read",)),
    "upload": ("#fdae6b", ("upload",)),
    "decode": ("#a1d99b", ("decode",)),
    "search and features": ("#756bb1", ("index", "features")),
    "encode": ("#31a354", ("encode",)),
    "download": ("#e6550d", ("download",)),
    "write": ("#3182bd", ("write",)),
}
TRANSFERS = ("upload", "download")


class StageChart:
    def __init__(self) -> None:
        self._source = ColumnDataSource(_columns([]), name="stages")
        plot, colours = chart("stage chart"), [colour for colour, _ in BARS.values()]
        plot.vbar_stack(list(BARS), x="order", width=0.85, line_width=0, color=colours, source=self._source)
        plot.add_tools(HoverTool(tooltips=tooltip("@name", "$name: @$name{0.000} s", "@transfers")))
        plot.xaxis.visible = plot.xgrid.visible = False
        plot.y_range.start = 0
        self._legend = text_block("stage legend")
        self.root = panel(text_block("stage title", text="<h3>Seconds by stage, latest tiles</h3>"), plot, self._legend)

    def show(self, recent: list[TileRecord]) -> None:
        on_gpu = any(tile.engine == "gpu" for tile in recent)
        self.root.visible, self._source.data = bool(recent), _columns(recent)
        self._legend.text = legend({key: colour for key, (colour, _) in BARS.items() if on_gpu or key not in TRANSFERS})


def _columns(recent: list[TileRecord]) -> dict[str, list[Any]]:
    return {
        "order": list(range(len(recent))),
        "name": [text.printable(tile.name) for tile in recent],
        "transfers": [transfers([tile]) for tile in recent],
        **{
            label: [sum(tile.seconds[stage] for stage in stages) for tile in recent]
            for label, (_, stages) in BARS.items()
        },
    }


def bottleneck(recent: list[TileRecord]) -> str:
    """What the latest tiles spent most of their time on."""
    spent = dict.fromkeys(("the disk", "the host codec", "transfers", "the GPU", "the CPU's search and features"), 0.0)
    for tile in recent:
        seconds = tile.seconds
        spent["the disk"] += seconds["read"] + seconds["write"]
        spent["transfers"] += seconds["upload"] + seconds["download"]
        spent["the GPU" if tile.engine == "gpu" else "the CPU's search and features"] += (
            seconds["index"] + seconds["features"]
        )
        for stage, codec in (("decode", tile.decoder), ("encode", tile.encoder)):
            spent["the GPU" if (codec or "").startswith("gpu") else "the host codec"] += seconds[stage]
    name = max(spent, key=spent.__getitem__)
    return (
        f"Limited by {name}: {spent[name] / sum(spent.values()):.0%} of the latest tiles' time." if spent[name] else ""
    )


def _transfer(tiles: list[TileRecord], stage: str) -> str:
    size, seconds = sum(getattr(tile, f"{stage}_bytes") for tile in tiles), sum(tile.seconds[stage] for tile in tiles)
    return (
        f"{text.size(size / len(tiles))} at {size / seconds / 1e9:.1f} GB/s"
        if seconds
        else text.size(size / len(tiles))
    )


def transfers(recent: list[TileRecord]) -> str:
    on_gpu = [tile for tile in recent if tile.engine == "gpu"]
    if not on_gpu:
        return ""
    return f"A tile uploads {_transfer(on_gpu, 'upload')}, and downloads {_transfer(on_gpu, 'download')}."
