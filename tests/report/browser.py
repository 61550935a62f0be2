"""The Chromium on PATH, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

_OFF_THE_NETWORK = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "the browser tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program,
            # Chromium refuses to start as root with its sandbox on.
            chromium_sandbox=os.geteuid() != 0,
            args=["--disable-gpu", *_OFF_THE_NETWORK],
        )
        yield browser
        browser.close()
