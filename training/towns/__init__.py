"""Made-up training scenes: whole towns under a simulated scanner, and made-up buildings in real scans."""

from training.towns.factory import make_factory
from training.towns.layout import make_town
from training.towns.real_scans import build_on
from training.towns.wilderness import make_wilderness

__all__ = ["build_on", "make_factory", "make_town", "make_wilderness"]
