"""Chromium, and ways to read what a Bokeh page shows."""

import os
import shutil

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
    """Of the page, or of one of its models."""
    return ask(browser, f"words(view('{name}').el)" if name else "words(document.body)")


def resize(browser, width, height=1000):
    """Chromium's window cannot be as narrow as a phone."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
