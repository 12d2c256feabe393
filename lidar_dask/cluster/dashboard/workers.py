"""The workers, a row each. A GPU's row has its utilisation, memory and transfers, on scales that all rows share."""

import html
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ... import text
from ..monitor import GpuSample, WorkerView
from .style import text_block

MOST_POINTS = 60  # of a history; longer ones are averaged down
MOST_TALL_ROWS = 2
SHORTEST_SECONDS = 10  # of the time axis
BUSY, MEMORY, UPLOAD, DOWNLOAD = "#756bb1", "#3182bd", "#c98a00", "#d94801"
RULES = """
  .worker { display: grid; grid-template-columns: 290px repeat(3, minmax(0, 1fr)); gap: 0 14px; align-items: center;
            padding: 2px 0; border-bottom: 1px solid #ddd; font-size: 13px; line-height: 1.2; }
  .heading { font-weight: bold; color: #444; }
  .wide { grid-column: 2 / -1; }
  .gauge { display: flex; align-items: center; gap: 0 8px; font-variant-numeric: tabular-nums; }
  .gauge span { flex: 0 0 auto; min-width: 105px; text-align: right; white-space: nowrap; }
  .who + .gauge span { min-width: 42px; }
  .gauge svg { flex: 1 1 0; width: 0; height: 28px; background: #eee; }
  .tall svg { height: 90px; }
  polygon { fill: currentColor; fill-opacity: 0.3; }
  polyline { fill: none; stroke: currentColor; stroke-width: 1.5px; vector-effect: non-scaling-stroke; }
  @media (max-width: 900px) {
    .worker { grid-template-columns: repeat(3, minmax(0, 1fr)); gap: 0 8px; padding: 4px 0; }
    .who, .wide { grid-column: 1 / -1; }
  }
  @media (max-width: 600px) {
    .gauge { flex-direction: column; align-items: stretch; align-self: end; }
    .gauge span, .gauge svg { flex: none; width: auto; min-width: 0; text-align: left; white-space: normal; }
  }
"""


class Scales(NamedTuple):
    start: float
    seconds: float
    memory: float
    rate: float


class WorkerTable:
    def __init__(self) -> None:
        self.root = text_block("workers", RULES)

    def show(self, workers: list[WorkerView], samples: dict[str, Sequence[GpuSample]]) -> None:
        rows = [f"<h3>{_census(workers)}</h3>"]
        histories = {own.address: list(samples[own.address]) for own in workers if own.gpu and samples.get(own.address)}
        scales = _scales(workers, list(histories.values()))
        if histories:
            titles = (f"Utilisation, last {text.duration(scales.seconds)}", "Memory", "Transfers, ↑ to and ↓ from it")
            rows.append(_row("", "".join(f"<div>{title}</div>" for title in titles), "heading"))
        for worker in sorted(workers, key=lambda own: (_host(own), len(own.name), own.name)):
            cells = f'<div class="wide">{text.counted(worker.tasks, "task")}</div>'
            if worker.trouble:  # its figures are stale
                cells = f'<div class="wide bad">Silent: {html.escape(worker.trouble)}</div>'
            elif worker.gpu and worker.address in histories:
                cells = _gauges(histories[worker.address], worker.gpu.pool_bytes, scales)
            rows.append(_row(_label(worker), cells, "tall" if len(histories) <= MOST_TALL_ROWS else ""))
        self.root.text = "".join(rows)


def _census(workers: list[WorkerView]) -> str:
    on_gpu = sum(worker.gpu is not None for worker in workers)
    counts = {"GPU": on_gpu, "CPU": len(workers) - on_gpu}
    parts = [f"{text.counted(count, 'worker')} with the {engine} engine" for engine, count in counts.items() if count]
    return ", ".join(parts) or "No workers"


def _host(worker: WorkerView) -> str:
    return worker.address.rpartition(":")[0]


def _label(worker: WorkerView) -> str:
    name = "Worker" if worker.name == worker.address else f"Worker {worker.name}"
    name, device = (html.escape(text.printable(own)) for own in (name, worker.gpu.name if worker.gpu else "CPU"))
    return f"<b>{name}</b> {html.escape(worker.address)}<br><small>{device}</small>"


def _row(label: str, cells: str, kind: str = "") -> str:
    return f'<div class="worker {kind}"><div class="who">{label}</div>{cells}</div>'


def _scales(workers: list[WorkerView], histories: list[list[GpuSample]]) -> Scales:
    end = max((history[-1].time for history in histories), default=0)
    seconds = max([SHORTEST_SECONDS, *(end - history[0].time for history in histories)])
    rate = max((max(own.upload_rate, own.download_rate) for history in histories for own in history), default=0)
    memory = max((worker.gpu.pool_bytes for worker in workers if worker.gpu), default=0)
    return Scales(end - seconds, seconds, memory, rate)


def _gauges(history: list[GpuSample], pool_bytes: int, scales: Scales) -> str:
    def thinned(field: str) -> np.ndarray:
        values = np.fromiter(map(attrgetter(field), history), float)
        starts = np.unique(np.linspace(0, len(values), MOST_POINTS, endpoint=False).astype(int))
        return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))

    across, last = 100 * (thinned("time") - scales.start) / scales.seconds, history[-1]

    def curve(field: str, top: float, colour: str) -> str:
        down = 100 - 95 * thinned(field) / (top or 1)
        points = " ".join(f"{x:.1f},{y:.0f}" for x, y in zip(across.tolist(), down.tolist(), strict=True))
        area = f"{across[0]:.1f},100 {points} {across[-1]:.1f},100"
        return f'<g color="{colour}"><polygon points="{area}"/><polyline points="{points}"/></g>'

    gauges = {
        f"<b>{last.utilization:.0f}%</b>": curve("utilization", 100, BUSY),
        f"<b>{last.used_bytes / 1e9:.1f}</b> of {pool_bytes / 1e9:.0f} GB": curve("used_bytes", scales.memory, MEMORY),
        f'<b style="color: {UPLOAD}">↑</b> {last.upload_rate / 1e9:.2f} GB/s<br>'
        f'<b style="color: {DOWNLOAD}">↓</b> {last.download_rate / 1e9:.2f} GB/s': (
            curve("download_rate", scales.rate, DOWNLOAD) + curve("upload_rate", scales.rate, UPLOAD)
        ),
    }
    svg = '<svg viewBox="0 0 100 100" preserveAspectRatio="none">'
    return "".join(f'<div class="gauge"><span>{now}</span>{svg}{past}</svg></div>' for now, past in gauges.items())
