"""Headless Chromium that talks to loopback alone."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET))
        browser.close()
