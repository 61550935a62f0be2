"""The Chromium and the Firefox on PATH, driven by Selenium and kept off the network."""

import os
import shutil
import tempfile
from contextlib import contextmanager

_CHROMIUM = (
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
)
_FIREFOX = {
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
}


class Tab:
    """One page. Elements are named by CSS selector, and `text` picks among those that match."""

    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, path, width=1240, height=800):
        self.driver.get("about:blank")
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle,
            viewport={"width": width, "height": height},
        )
        self.driver.get(path.as_uri())
        self.run("window.errors = []; addEventListener('error', (e) => errors.push(e.message))")
        return self

    def visible(self, selector, text=""):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((e) => e.checkVisibility() && e.textContent.includes(arguments[1]))",
            selector,
            text,
        )

    def texts(self, selector):
        return self.run("return arguments[0].map((e) => e.innerText)", self.visible(selector))

    def click(self, selector, text=""):
        element = self.visible(selector, text)[0]
        self.run("arguments[0].scrollIntoView({block: 'nearest'})", element)
        element.click()

    def choose(self, name, label):
        self.driver.find_element("xpath", f'//select[@name="{name}"]/option[.="{label}"]').click()

    def press(self, keys):
        from selenium.webdriver import ActionChains

        ActionChains(self.driver, duration=0).send_keys(keys).perform()

    def in_view(self, element):
        """Whether the middle of the element's first line is on the screen, and not covered."""
        return self.run(
            "const box = arguments[0].getClientRects()[0];"
            "return arguments[0].contains(document.elementFromPoint(box.x + 5, box.y + 8))",
            element,
        )


@contextmanager
def browser(name, *, dark=False, scripts=True):
    from selenium import webdriver

    if name == "chromium":
        options = webdriver.ChromeOptions()
        scheme = f"--blink-settings=preferredColorScheme={int(not dark)}"
        # Chromium refuses to start as root with its sandbox on.
        for argument in (*_CHROMIUM, scheme, *["--no-sandbox"] * (os.geteuid() == 0)):
            options.add_argument(argument)
        setting = "profile.managed_default_content_settings.javascript"
        options.add_experimental_option("prefs", {setting: 1 if scripts else 2})
        start, service, driver = webdriver.Chrome, webdriver.ChromeService, "chromedriver"
    else:
        options = webdriver.FirefoxOptions()
        options.add_argument("-headless")
        scheme = {"layout.css.prefers-color-scheme.content-override": int(not dark)}
        for preference in (_FIREFOX | scheme | {"javascript.enabled": scripts}).items():
            options.set_preference(*preference)
        start, service, driver = webdriver.Firefox, webdriver.FirefoxService, "geckodriver"

    # Given both programs, Selenium downloads neither.
    options.binary_location, options.enable_bidi = _program(name), True
    with tempfile.TemporaryDirectory() as home:
        programs = service(_program(driver), env={"HOME": home, "PATH": os.environ["PATH"]})
        # geckodriver has no such command, and Selenium leaves its refusal open. A signal ends both.
        programs.send_remote_shutdown_command = lambda: None
        with start(options=options, service=programs) as started:
            yield Tab(started)


def _program(name):
    path = shutil.which(name)
    assert path, f"the browser tests need `{name}` on PATH"
    return path
