"""The page's looks, its notice of a lost connection, and the pieces that its panels are made of."""

import html
from typing import Any

from bokeh.layouts import column
from bokeh.models import Div
from bokeh.plotting import figure

LOST_MILLISECONDS = 5000  # without a word from the scheduler, which may be dead, stalled, or behind a broken tunnel

# Bokeh draws into shadow roots, which the document's rules do not reach. Its variables do.
HEAD = """
<style>
  body { padding: 0; height: auto; }
  .navbar { position: relative; }
  body.lost { --if-lost: inline; --unless-lost: none; }
  body.lost .content { filter: grayscale(1); }
  #lost { position: sticky; top: 0; z-index: 2; padding: 12px; background: #b3261e; color: white; }
</style>
<script>
  let lostTimer;
  function heardFromScheduler() {
    const heard = new Date().toLocaleTimeString();
    clearTimeout(lostTimer);
    document.getElementById("lost")?.remove();
    document.body.classList.remove("lost");
    lostTimer = setTimeout(() => {
      const notice = Object.assign(document.createElement("div"), {id: "lost", role: "alert"});
      notice.textContent = `The connection to the cluster is lost. This page is as it was at ${heard}. ` +
        "To see how a job stands now, run: lidar-dask status DIR";
      document.body.prepend(notice);
      document.body.classList.add("lost");
    }, LOST_MILLISECONDS);
  }
</script>
""".replace("LOST_MILLISECONDS", str(LOST_MILLISECONDS))

TEXT_RULES = """
  :host { font-size: 15px; line-height: 1.4; overflow-wrap: anywhere; }
  .bk-clearfix { display: block !important; }
  p { margin: 2px 0; }
  h3 { margin: 8px 0 2px; font-size: 14px; color: #444; }
  ul { margin: 0; padding: 0 0 0 20px; }
  small { color: #555; }
  .bad { color: #b3261e; }
  .if-lost { display: var(--if-lost, none); }
  .unless-lost { display: var(--unless-lost, inline); }
  .key { display: inline-block; margin-right: 12px; font-size: 13px; }
  .key i { display: inline-block; width: 11px; height: 11px; margin-right: 4px; }
"""


def text_block(name: str, rules: str = "", **options: Any) -> Any:
    """Whoever fills it escapes the text."""
    return Div(name=name, disable_math=True, sizing_mode="stretch_width", stylesheets=[TEXT_RULES + rules], **options)


def chart(name: str, **options: Any) -> Any:
    options = {"tools": "", "toolbar_location": None} | options
    return figure(name=name, height=330, sizing_mode="stretch_width", **options)


def panel(*children: Any) -> Any:
    """One of two that stand side by side if there is room."""
    return column(*children, sizing_mode="stretch_width", stylesheets=[":host { flex: 1 1 440px !important; }"])


def legend(colours: dict[str, str]) -> str:
    """Unlike Bokeh's, it wraps in a narrow window."""
    return " ".join(
        f'<span class="key"><i style="background: {colour}"></i>{html.escape(label)}</span>'
        for label, colour in colours.items()
    )


def tooltip(*lines: str) -> str:
    """Bokeh escapes the fields that the lines name."""
    return f'<div style="max-width: min(320px, 45vw); overflow-wrap: anywhere">{"<br>".join(lines)}</div>'
