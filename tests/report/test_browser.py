"""The page in headless Chromium and Firefox, opened from a file as its readers open it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pibmo_relay.report.page import render
from tests.report.browser import browser
from tests.report.sample import PEER, Past, briefing_of, sample
from tests.support import Team, roster_of

pytestmark = pytest.mark.browser

PHONE = {"width": 320, "height": 640}
TAB, ENTER, ESCAPE = "\ue004", "\ue007", "\ue00c"


@pytest.fixture(scope="module", params=["chromium", "firefox-esr"])
def program(request):
    return request.param


@pytest.fixture(scope="module")
def tab(program):
    with browser(program) as tab:
        yield tab


@pytest.fixture
def saved(tmp_path):
    def saved(html):
        path = tmp_path / "page.html"
        path.write_text(html, encoding="utf-8")
        return path

    return saved


@pytest.fixture
def show(tab, saved):
    """Opens a page, and fails the test if its script meets an error."""
    yield lambda html, **size: tab.open(saved(html), **size)
    assert tab.run("return errors") == []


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
    return page.texts(".thread > summary .subject")


def requests(page):
    return page.texts(".requests .subject")


def focused(page):
    return page.run("return document.activeElement.textContent")


def overflow(page, selector="html"):
    script = "const box = document.querySelector(arguments[0]);"
    return page.run(script + "return box.scrollWidth - box.clientWidth", selector)


def search(page, words):
    page.press(ESCAPE)
    page.visible("[name=text]")[0].send_keys(words)
    return threads(page)


def test_filters_narrow_requests_and_threads_together(html, show):
    page = show(html)
    everything = threads(page)

    assert search(page, "KEYBOARD cafe") == requests(page) == ["Review the new address form"]
    assert page.texts("#tally")[0].startswith("1 of 7 requests, 1 of ")
    page.choose("member", "release")
    assert page.texts(".empty") == [
        "No open request matches.",
        "No task matches.",
        "No thread matches.",
    ]
    page.click("#clear")
    assert threads(page) == everything

    page.choose("site", "payments")
    assert len(threads(page)) == 2
    page.choose("type", "info")
    assert (threads(page), requests(page)) == (["Sandbox maintenance tonight"], [])
    page.choose("site", "This site only")
    assert threads(page) == ["4.12 is live for 10% of traffic"]
    page.run("arguments[0].click()", page.visible("#filters")[0])


def test_only_the_mails_own_text_matches(lead, show):
    with Past(lead) as past:
        bug = past.ask(1, "lead", "backend", "バグ", "Straße йод", files={"trace.log": b""})
        past.mark(1, "backend", past.ask(2, "lead", "backend", "ハグ", "иод"))
    page = show(render(briefing_of(lead)))
    for label in ("deliver", "read", "jan", "queued", "request", "waits", "typed", "save", "0000"):
        assert search(page, label) == requests(page) == []
    for own in ("バグ", "ﾊﾞｸﾞ", "strasse", "йод", "trace.log", bug.id[:8]):
        assert search(page, own) == requests(page) == ["バグ"]
    assert search(page, "ハ") == ["ハグ"]


def test_a_message_can_be_shown_as_typed(lead, show):
    body = "\n# Plan\n\n  **Bold**   <b>\n"
    with Past(lead) as past:
        past.mark(1, "backend", past.send(2, "lead", "backend", "Plan", body))
    page = show(render(briefing_of(lead)))
    page.click("summary")
    assert (page.texts(".body strong"), page.texts(".typed")) == (["Bold"], [])
    page.click("label", "As typed")
    assert (page.texts(".body"), page.texts(".typed")) == ([], [body])
    assert page.texts(".receipts li") == ["backend read 14 Jan, 07:30"]


def test_a_name_filters_and_the_headings_say_so(html, show):
    page = show(html, **PHONE)
    assert page.visible("#everything")
    page.click(".owed button", PEER)
    assert requests(page) == ["Does capture honour idempotency keys after 24 h?"]
    assert page.texts(".filtered") == [f"{n} shown, filtered by member {PEER}" for n in (1, 0, 2)]
    assert not page.visible("#everything")


@pytest.mark.parametrize("size", [PHONE, {"width": 700, "height": 500}], ids=["phone", "window"])
def test_a_link_shows_its_message_and_back_returns(html, show, size):
    page = show(html, **size)
    page.click(".owed button", PEER)
    for rows, subject in [(".requests", "Does capture")] * 2 + [(".queue", "Pause the")]:
        (link,) = page.visible(f"{rows} a", subject)
        page.click(f"{rows} a", subject)
        assert page.in_view(*page.visible("article:target > .subject", subject))
        assert subject in focused(page)
        assert not page.in_view(link)

        page.driver.back()
        page.driver.execute_async_script("requestAnimationFrame(arguments[0])")
        assert page.in_view(link)
        assert len(requests(page)) == 1


def test_the_keyboard_is_enough(html, show):
    page = show(html)
    page.press(TAB)
    assert focused(page) == "Skip to the threads"
    page.press("jjjk")
    assert "charged twice" in focused(page)
    page.press(ENTER)
    assert page.visible("td", "310 ms")

    page.press("/make it")
    assert page.visible("[name=text]")[0].get_property("value") == "make it"
    page.press(f"{ESCAPE}legacy_total{ENTER}")
    assert "Approve the orders migration" in focused(page)
    page.press(ESCAPE)
    assert len(requests(page)) == 5


def test_a_phone_needs_no_sideways_scrolling(html, show):
    page = show(html, **PHONE)
    page.click("#expand")
    assert len(page.visible("article")) == html.count("<article")
    assert overflow(page) == overflow(page, ".members") == 0


def test_a_long_list_scrolls_to_its_end(lead, show):
    with Past(lead) as past:
        for hours in range(1, 21):
            past.ask(hours, "lead", "backend", f"Asked {hours} h ago")
    page = show(render(briefing_of(lead)))
    page.run("document.querySelector('.requests').scrollTop = 1e6")
    assert page.in_view(*page.visible(".requests a", "Asked 1 h"))


def test_on_a_phone_a_table_scrolls_alone_and_names_stay_whole(tmp_path, show):
    names = ("infrastructure-reviewer", "documentation_maintainer")
    lead = Team(tmp_path, roster_of("lead", *names)).lead
    with Past(lead) as past:
        table = "|" + "Heading|" * 12 + "\n" + "|-" * 12
        past.ask(1, names[0], f"{names[1]} lead", "Wide", f"Prose.\n\n{table}")
    page = show(render(briefing_of(lead)), **PHONE)
    page.click("#expand")
    assert overflow(page) == overflow(page, ".body") == 0 < overflow(page, ".body table")

    lines = """const range = document.createRange(); range.selectNodeContents(arguments[0]);
        return range.getClientRects().length + (arguments[0].scrollWidth > innerWidth)"""
    shown = [one for name in names for one in page.visible(".name, [data-member]", name)]
    assert {page.run(lines, element) for element in shown} == {1}


def test_colours_follow_the_system_until_switched(html, saved, tab, program):
    def is_dark(page):
        red = "return Number(getComputedStyle(document.body)[arguments[0]].match(/[0-9]+/))"
        paper, ink = (page.run(red, name) for name in ("backgroundColor", "color"))
        assert abs(paper - ink) > 180
        return paper < ink

    with browser(program, dark=True) as at_night:
        for page, dark in ((tab, False), (at_night, True)):
            assert is_dark(page.open(saved(html))) == dark
            page.click("#theme")
            assert is_dark(page) != dark


def test_it_can_be_read_without_scripts(html, saved, program):
    with browser(program, scripts=False) as page:
        page.open(saved(html))
        assert not page.visible("#filters")
        page.click("summary", "charged twice")
        assert page.visible("td", "310 ms")


def hostile(url):
    return [
        "<script>document.title = 'ran'</script>",
        f"<img src='{url}/img' onerror=\"document.title = 'ran'\">",
        f"<link rel=stylesheet href='{url}/css'><style>body {{ display: none }}</style>",
        f"<iframe src='{url}/frame'></iframe><svg onload=\"document.title = 'ran'\">",
    ]


def test_hostile_mail_does_nothing(tmp_path, show, listener):
    url = listener.url
    texts = [
        *hostile(url),
        f"\"'></pre></div></article></details><meta http-equiv=refresh content='0;url={url}/away'>",
        f"![a]({url}/markdown) [![b]({url}/nested)](javascript:document.title='ran')",
        "[c](javascript:document.title='ran') <javascript:document.title='ran'> {{ 7 * 7 }}",
        "W" * 900,
    ]
    persona = {"role": "lead", "persona": texts[1], "status": "active"}
    lead = Team(tmp_path, roster_of(persona, "w" * 64, {"role": "odd", "status": texts[0]})).lead
    with Past(lead) as past:
        for text in texts:
            body = f"{text}\n\n```{text}\n{text}\n```"
            past.ask(1, "lead", "w" * 64, text, body, files={text[:200]: b""})
    page = show(render(briefing_of(lead)), **PHONE)
    page.click("#expand")

    count = "return document.querySelectorAll(arguments[0]).length"
    assert listener.paths == []
    assert page.driver.title.startswith("mail: briefing")
    assert page.run(count, "img, iframe, link, body meta, body style, .body a") == 0
    assert page.run(count, "script") == 1
    assert {text[:150] for text in threads(page)} == {text[:150] for text in texts}
    assert overflow(page) == 0


@pytest.mark.parametrize("policy", [True, False])
def test_the_policy_alone_stops_markup_that_got_through(html, show, listener, policy):
    html = html.replace("</main>", "".join(hostile(listener.url)) + "</main>")
    page = show(html if policy else html.replace("Content-Security-Policy", "off"))
    effects = (page.driver.title == "ran", bool(listener.paths), not page.visible("h1"))
    assert effects == (not policy,) * 3
