"""The pages that are open, one for each visitor."""

import asyncio
import time
import weakref
from typing import Any

from bokeh.models import CustomJS

from .. import compat
from ..monitor import Monitor
from .page import Page

REFRESH_MILLISECONDS = 500
LAST_WORD_SECONDS = 2  # for which a closing cluster waits for a browser
POLL_SECONDS = 0.02


class Visitors:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._pages: weakref.WeakSet[Page] = weakref.WeakSet()

    def build(self, document: Any) -> None:
        """Fills one visitor's Bokeh document. The address may name a job, as in /lidar?job=ID."""
        wanted = document.session_context.request.arguments.get("job", [b""])[0]
        page = Page(self._monitor, wanted.decode(errors="replace"))
        page.update()
        self._pages.add(page)
        document.title = "lidar-dask"
        document.config.reconnect_session = document.config.notify_connection_status = False
        document.add_root(page.root)
        document.js_on_event("document_ready", CustomJS(code="heardFromScheduler()"))
        document.add_periodic_callback(page.update, REFRESH_MILLISECONDS)

    async def tell_of_the_end(self) -> None:
        """Returns once every browser shows that the cluster has ended, which would otherwise look like a crash."""
        watched = [page for page in self._pages if page.root.document and compat.has_browser(page.root.document)]
        for page in watched:
            page.cluster_has_ended = True
        deadline = time.monotonic() + LAST_WORD_SECONDS
        while time.monotonic() < deadline and not all(page.shows_the_end for page in watched):
            await asyncio.sleep(POLL_SECONDS)
