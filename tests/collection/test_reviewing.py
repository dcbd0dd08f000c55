"""--report, in Chromium, and the time left."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from flb_edge.commands.console import time_left
from flb_edge.pages import contact_sheet
from flb_edge.pages.contact_sheet import ContactSheet
from flb_edge.results import Caption, CheckedObject
from tests.support.helpers import CAT, assert_one_line
from tests.support.media import SCENES


@pytest.fixture
def visit():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request)
        )
        yield lambda path: page.goto(path.as_uri()) and page
        assert not faults


def described(text, *confidences):
    objects = tuple(CheckedObject(f"thing{number}", value) for number, value in enumerate(confidences))
    return Caption(text, "stop", "m", "grounded", "cpu", 1, 1, objects)


def test_least_sure_first_with_a_filter_and_text_that_stays_text(visit, tmp_path):
    sheet, markup = ContactSheet(), "</script><img src=x onerror=alert(1)> Café"
    sheet.add_failure("bad \udcff.jpg", "damaged")
    for caption in (
        described("Sure", 0.9),
        described(markup, 0.99, 0.6),
        described("Unchecked"),
        described("Fair", 0.7),
    ):
        sheet.add([str(CAT), "<b>.NEF"], caption)
    (path := tmp_path / "a.html").write_text(sheet.render(), encoding="utf-8")
    page = visit(path)
    expect(page.locator(".text")).to_have_text(["Unchecked", markup, "Fair", "Sure", "damaged"])
    assert page.locator("#sheet img").evaluate_all("all => all.map(one => one.naturalWidth)") == [192] * 4
    for words, count in (("CAFE thing1", 1), ("<b>.nef", 4), ("failed", 1), ("zebra", 0)):
        page.fill("#filter", words)
        expect(page.locator("figure")).to_have_count(count)


def test_a_large_run_keeps_the_least_sure_and_shows_a_page_at_a_time(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(contact_sheet, "LIMIT", 250)
    monkeypatch.setattr(contact_sheet, "load_image", lambda *_, **__: SCENES[0])
    sheet = ContactSheet()
    for rank in (number * 7 % 300 for number in range(300)):
        sheet.add(["a.jpg"], described(str(rank), rank / 300))
    (path := tmp_path / "a.html").write_text(sheet.render(), encoding="utf-8")
    page = visit(path)
    expect(page.get_by_text("The 250 least sure")).to_be_visible()
    page.click("#next"), page.click("#next")
    expect(page.locator(".text")).to_have_text([str(rank) for rank in range(200, 250)])
    expect(page.locator("#next")).to_be_disabled()


def test_the_command_writes_it_and_a_run_with_nothing_to_do_leaves_it(caption, add, album, tmp_path):
    add("a.jpg"), (album / "b.jpg").write_text("x")
    options = ("--write", "txt", "--prefix", "ohwx", "--report", report := tmp_path / "new/a.html")
    caption(*options)
    first = report.read_text(encoding="utf-8")
    assert "1 captioned, 1 failed" in first and "ohwx" in first and "data:image/jpeg" in first
    caption(*options)
    assert report.read_text(encoding="utf-8") == first
    assert_one_line(caption("--report", album / "a.jpg"), 2, "not an HTML file")
    assert_one_line(caption("--report", album / "a.jpg/a.html"), 1, "a.jpg")


@pytest.mark.parametrize(
    ("done", "width", "expected"),
    [(10, 1, 900), (1, 11, None), (15, 11, 400), (100, 11, 0), (99, 11, 0.5025)],
)
def test_time_left(done, width, expected):
    assert time_left(100, done, 100, width) == (expected and pytest.approx(expected, rel=1e-3))
