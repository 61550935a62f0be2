"""The page in headless Chromium, opened from a file as its readers open it."""

import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pibmo_relay.report.page import render
from tests.report.browser import chromium
from tests.report.sample import PEER, Past, briefing_of, sample
from tests.support import Team, roster_of

pytestmark = pytest.mark.browser

PHONE = {"width": 360, "height": 740}


@pytest.fixture
def visit(tmp_path):
    """Opens a page. Playwright runs an event loop here, so build any store before calling it."""
    with ExitStack() as stack:

        def visit(html, **options):
            path = tmp_path / "page.html"
            path.write_text(html, encoding="utf-8")
            page = stack.enter_context(chromium()).new_page(**options)
            page.complaints = []
            page.on("console", lambda message: page.complaints.append(message.text))
            page.on("pageerror", lambda error: page.complaints.append(error.message))
            page.set_default_timeout(15_000)
            page.goto(path.as_uri())
            return page

        yield visit


@pytest.fixture
def html(tmp_path):
    return render(briefing_of(sample(tmp_path)))


@pytest.fixture
def listener():
    """A loopback web server. `paths` is what it has been asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def threads(page):
    return page.locator(".thread:visible > summary .subject").all_inner_texts()


def requests(page):
    return page.locator(".requests .subject:visible").all_inner_texts()


def focused(page):
    return page.evaluate("document.activeElement.textContent")


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def test_filters_narrow_requests_and_threads_together(html, visit):
    page = visit(html)
    everything = threads(page)

    page.get_by_label("Filter by text").fill("KEYBOARD cafe")
    assert threads(page) == requests(page) == ["Review the new address form"]
    assert page.locator("#matches").inner_text().startswith("1 of 5 requests, 1 of ")
    page.get_by_label("Member", exact=True).select_option("release")
    assert page.get_by_text("No thread matches.").is_visible()
    assert page.get_by_text("No open request matches.").is_visible()
    page.get_by_role("button", name="Clear").click()
    assert threads(page) == everything

    page.get_by_label("Site").select_option("payments")
    assert len(threads(page)) == 2
    page.get_by_label("Type").select_option("info")
    assert (threads(page), requests(page)) == (["Sandbox maintenance tonight"], [])
    page.get_by_label("Site").select_option(label="This site only")
    assert threads(page) == ["4.12 is live for 10% of traffic"]
    assert page.complaints == []


def test_a_name_filters_and_a_request_opens_its_thread(html, visit):
    page = visit(html)
    page.locator(".owed").get_by_role("button", name=PEER).click()
    assert requests(page) == ["Does capture honour idempotency keys after 24 h?"]

    page.locator(".queue").get_by_role("link").click()
    assert page.locator("article:target").is_visible()
    assert "Hold it at 10%" in focused(page)
    assert len(requests(page)) == 5


def test_the_keyboard_is_enough(html, visit):
    page = visit(html)
    keys = page.keyboard
    keys.press("Tab")
    assert focused(page) == "Skip to the threads"
    keys.type("jjjk")
    assert "charged twice" in focused(page)
    keys.press("Enter")
    assert page.get_by_role("cell", name="310 ms").is_visible()

    keys.type("/make it")
    assert page.get_by_label("Filter by text").input_value() == "make it"
    keys.press("Escape")
    keys.type("legacy_total\n")
    assert "Approve the orders migration" in focused(page)
    keys.press("Escape")
    assert len(requests(page)) == 5


def test_a_phone_needs_no_sideways_scrolling(html, visit):
    page = visit(html, viewport=PHONE)
    page.get_by_role("button", name="Open all").click()
    assert page.locator("article:visible").count() == page.locator("article").count()
    assert overflow(page) == 0
    assert page.locator(".members").evaluate("box => box.scrollWidth - box.clientWidth") == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_follow_the_system_until_switched(html, visit, scheme):
    page = visit(html, color_scheme=scheme)

    def looks():
        red = "name => Number(getComputedStyle(document.body)[name].match(/[0-9]+/))"
        paper, ink = (page.evaluate(red, name) for name in ("backgroundColor", "color"))
        assert abs(paper - ink) > 180
        return "dark" if paper < ink else "light"

    assert looks() == scheme
    page.get_by_role("button", name="Light / dark").click()
    assert looks() != scheme


def test_it_can_be_read_without_scripts(html, visit):
    page = visit(html, java_script_enabled=False)
    assert not page.locator("#filters").is_visible()
    page.locator("summary", has_text="charged twice").click()
    assert page.get_by_role("cell", name="310 ms").is_visible()


def hostile(url):
    return [
        "<script>document.title = 'ran'</script>",
        f"<img src='{url}/img' onerror=\"document.title = 'ran'\">",
        f"<link rel=stylesheet href='{url}/css'><style>body {{ display: none }}</style>",
        f"<iframe src='{url}/frame'></iframe><svg onload=\"document.title = 'ran'\">",
    ]


def test_hostile_mail_does_nothing(tmp_path, visit, listener):
    url = listener.url
    texts = [
        *hostile(url),
        f"\"'></div></article></details><meta http-equiv=refresh content='0;url={url}/away'>",
        f"![a]({url}/markdown) [![b]({url}/nested)](javascript:document.title='ran')",
        "[c](javascript:document.title='ran') <javascript:document.title='ran'> {{ 7 * 7 }}",
        "W" * 900,
    ]
    persona = {"role": "lead", "persona": texts[1], "status": "active"}
    lead = Team(tmp_path, roster_of(persona, "w" * 64, {"role": "odd", "status": texts[0]})).lead
    with Past(lead) as past:
        for text in texts:
            past.ask(1, "lead", "w" * 64, text, f"{text}\n\n```{text}\n{text}\n```")
    page = visit(render(briefing_of(lead)), viewport=PHONE)
    page.get_by_role("button", name="Open all").click()
    page.wait_for_load_state("networkidle")

    assert (listener.paths, page.complaints) == ([], [])
    assert page.title().startswith("mail: briefing")
    assert page.locator("img, iframe, link, body meta, body style, .body a").count() == 0
    assert page.locator("script").count() == 1
    assert {text[:150] for text in threads(page)} == {text[:150] for text in texts}
    assert overflow(page) == 0


@pytest.mark.parametrize("policy", [True, False])
def test_the_policy_alone_stops_markup_that_got_through(html, visit, listener, policy):
    html = html.replace("</main>", "".join(hostile(listener.url)) + "</main>")
    page = visit(html if policy else html.replace("Content-Security-Policy", "off"))
    page.wait_for_load_state("networkidle")
    effects = (page.title() == "ran", bool(listener.paths), not page.locator("h1").is_visible())
    assert effects == (not policy,) * 3
