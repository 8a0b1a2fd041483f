"""report.html, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import failure, result, run_of

from jax_conformance.harness.reports.render import render

MARKUP = "</script><img src=x onerror=\"document.title='owned'\">"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
ENTRY = {"expect": "wrong", "reason": MARKUP, "link": "", "measured": "a CPU", "documented": False}
ENTRY |= {"intermittent": False, "match": []}

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    problems = []
    page = browser.new_context(offline=True).new_page()
    page.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.endswith("report.html") or problems.append(request.url))

    def load(*runs):
        (tmp_path / "report.html").write_text(render(runs, None, "html"), encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield load
    assert not problems and page.title() == "JAX conformance report"
    page.close()


@pytest.fixture
def page(show):
    sizes = [
        result(f"qr{n}", primitive="qr", params={"n": str(n)}, checks={"ratio": [n / 8, 30]})
        for n in (2, 8, 64)
    ]
    exp = result("exp", primitive="exp", checks={"values": [9, 4]}, profile=[[-1, 0.5], [1, 0.6], [64, 9]])
    known = result(
        "lu", "limited", primitive="lu", limitations=["pivots"], failures=[failure(limitation="pivots")]
    )
    news = result("lu", "fail", primitive="lu", cause=MARKUP, failures=[failure(message=MARKUP)])
    return show(run_of(*sizes, exp, known, limitations={"pivots": ENTRY}), run_of(news, device="gpu"))


def test_the_matrix_reads_without_colour_and_filters(page):
    cells = page.locator("#matrix button")
    expect(cells).to_have_text(["✓ 3/3", "✓ 1/1", "▲ 0/1", "✗ 0/1"])
    page.get_by_label("Search").fill("PIVOTS")
    expect(cells).to_have_text(["▲ 0/1"])
    page.get_by_label("Search").fill("")
    page.get_by_label("Device").select_option(index=2)
    expect(cells).to_have_text(["✗ 0/1"])


def test_a_cell_opens_its_cases_with_markup_as_text(page):
    page.get_by_text("▲ 0/1").click()
    expect(page.locator("dialog pre")).to_contain_text(f"[pivots] {MARKUP}")
    expect(page.locator("dialog pre")).to_contain_text("--device=cpu --only=toy.lu")
    page.get_by_text("Close").click()
    page.get_by_text("✗ 0/1").click()
    expect(page.locator("dialog pre")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_plots(page):
    page.get_by_text("✓ 3/3").click()
    expect(page.locator("dialog pre").first).to_contain_text("ratio: error 0.25, tolerance 30")
    heights = page.locator("dialog circle").evaluate_all("points => points.map(p => p.cy.baseVal.value)")
    assert len(heights) == 3 and heights == sorted(heights, reverse=True)
    page.keyboard.press("Escape")
    page.get_by_text("✓ 1/1").click()
    expect(page.locator("figcaption")).to_contain_text("ULP")
    assert (page.locator("dialog circle").count(), page.locator("circle.over").count()) == (3, 1)


def test_light_and_dark(page):
    for scheme, background in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(13, 17, 23)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


def test_the_page_grows_with_cells_and_not_with_cases(show):
    cases = [result(f"case{index}", primitive=f"op{index % 20}") for index in range(20_000)]
    page = show(*(run_of(*cases, device=f"device{number}") for number in range(6)))
    expect(page.locator("#shown")).to_have_text("120000 of 120000 results")
    page.locator("#matrix button").first.click()
    assert page.locator("*").count() < 3000
