"""The page, in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.helpers import CAT

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def test_a_dropped_photo_is_captioned_both_ways(browser, real):
    page, urls, errors = browser.new_page(), [], []
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    page.on("pageerror", errors.append)
    page.goto(real.url)
    page.select_option("#length", "short")
    dragged = page.evaluate_handle(
        """bytes => {
            const dragged = new DataTransfer();
            dragged.items.add(new File([new Uint8Array(bytes)], "cat.png"));
            return dragged;
        }""",
        list(CAT.read_bytes()),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dragged})
    expect(page.locator("#status")).to_have_text("cat.png, by smolvlm-256m", timeout=60_000)
    for place in ("#grounded", "#plain", "#grounded-details table"):
        expect(page.locator(place)).to_contain_text("cat")
    page.set_input_files("#file", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
    expect(page.locator("#status")).to_contain_text("not an image")
    assert not errors and all(url.startswith(real.url) for url in urls)


def test_whatever_the_model_says_stays_text(browser, quick):
    markup = "<img src=x><b>bold</b>"
    written = {
        "method": markup,
        "objects": [{"name": markup, "confidence": 1}],
        "pieces": [{"text": markup, "instead_of": markup}],
        "dropped": [{"text": markup, "reason": markup, "object": None}],
    }
    events = [{"side": "plain", "text": markup}, {"plain": written, "grounded": written, "model": markup}]
    page = browser.new_page()
    page.route("**/explain*", lambda route: route.fulfill(body="".join(json.dumps(e) + "\n" for e in events)))
    page.goto(quick.url)
    page.set_input_files("#file", CAT)
    expect(page.locator("#status")).to_contain_text(markup)
    expect(page.locator("#plain")).to_have_text(markup)
    assert page.locator("b, img:not(#photo)").count() == 0
