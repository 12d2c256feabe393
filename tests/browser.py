"""Chromium, ways to read what a Bokeh page shows, and a tunnel to reach it through."""

import os
import shutil
import socket
import threading
from contextlib import suppress

MODEL = "Bokeh.documents[0].get_model_by_name"
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
LOOPBACK_ONLY = ("no-proxy-server", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # Info names a CDN
# Bokeh draws into shadow roots, which the usual queries do not enter.
HELPERS = f"""
const children = node => [...(node.shadowRoot?.childNodes ?? []), ...node.childNodes];
const hidden = node => node.nodeType == 1 && getComputedStyle(node).display == "none";
const words = node => node.nodeType == 3 ? node.data : hidden(node) ? "" : children(node).map(words).join("");
const shown = node => node.nodeType == 1 && !hidden(node);
const below = node => children(node).filter(shown).flatMap(own => [own, ...below(own)]);
const model = name => {MODEL}(name), view = name => Bokeh.index.find_one(model(name));
const box = element => element.getBoundingClientRect();
"""


def open_browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", *QUIET.split(), *LOOPBACK_ONLY, *(["no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def ask(browser, expression):
    return browser.execute_script(f"{HELPERS} return {expression}")


def shown_text(browser, name=None):
    """Of the page, or of one of its models. None while that is still loading."""
    if name is None:
        return ask(browser, "document.body && words(document.body)")
    return ask(browser, f"window.Bokeh?.documents[0]?.is_idle ? words(view('{name}').el) : null")


def resize(browser, width, height=1000):
    """Chromium's window cannot be as narrow as a phone."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


class Relay:
    """Passes connections on to another port of loopback, as an SSH tunnel does."""

    def __init__(self, target):
        self._target, self._is_cut, self._sockets = target, False, []
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._sockets.append(self._server)
        self.cut()

    def cut(self):
        """Drops every connection, and new ones too until it is mended."""
        self._is_cut = True
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_cut = False

    def _accept(self):
        with suppress(OSError):  # the server is closed
            while near := self._server.accept()[0]:
                if self._is_cut:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=_pass_on, args=ends, daemon=True).start()


def _pass_on(source, sink):
    with suppress(OSError):  # it was cut
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
