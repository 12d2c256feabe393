"""The page's looks, and the pieces that its panels are made of."""

import html
from typing import Any

from bokeh.layouts import column
from bokeh.models import Div
from bokeh.plotting import figure

# For Dask's pages too. They leave room for one row of the menu, and our entry makes it wrap in a wider window.
# In a narrow one, their list "More..." opens under the pointer, so that the click meant for it opens some plot.
MENU = """
<style>
  html body { display: flex; flex-direction: column; padding-top: 0; }
  body .navbar { position: relative; flex: none; margin: 0 -10px 6px; }
  body .content { flex: 1 1 0; min-height: 0; }
  body .dropdown { float: left; }
  body .dropdown-content { top: auto; margin-top: 40px; min-width: 0; max-height: 80%; }
  @media screen and (801px <= width <= 1150px) {
    body .navbar li { font-size: 15px; }
    body .navbar li a { padding: 12px 9px; }
  }
  @media screen and (max-width: 800px) {
    body .navbar.responsive > ul { display: flex; flex-direction: column; }
    body .dropdown { order: 1; }
    body .dropdown-content { position: static; margin: 0 0 0 20px; max-height: 40vh; box-shadow: none; }
    body .navbar:not(.responsive) .dropdown { display: none; }
  }
</style>
"""

TEXT_RULES = """
  :host { font-size: 15px; line-height: 1.4; overflow-wrap: anywhere; }
  .bk-clearfix { display: block !important; }
  p { margin: 2px 0; }
  h3 { margin: 8px 0 2px; font-size: 14px; color: #444; }
  ul { margin: 0; padding: 0 0 0 20px; }
  small { color: #555; }
  .bad { color: #b3261e; }
  .noted { color: #8a5a00; }
  .notice { margin: 0 0 6px; padding: 10px 12px; background: #dde8f5; }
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
