"""The page, in Chromium."""

import io
import json
import shutil

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from flb_edge import pages
from flb_edge.decoding.writing import Written
from flb_edge.results import CheckedObject, Dropped, Piece
from flb_edge.runtime.explanation import Explanation
from tests.server.conftest import running
from tests.support.helpers import CAT, at_startup

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
expect.set_options(timeout=60_000)
PHONE = {"width": 320, "height": 640}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport=PHONE, permissions=["clipboard-read"]), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def choose(page, name, contents):
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": contents})


def saying(text):
    found = CheckedObject(text, 0.3)
    written = Written(text, "stop", 1, text, (found,), (Dropped(text, text, found),), (Piece(text, text),))
    return Explanation(written, written, text, 0.5, 0.5)


def test_a_dropped_photo_is_captioned_copied_and_compared(page, real):
    urls = []
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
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
    expect(page.locator("#status")).to_have_text("Written by smolvlm-256m, and checked against the photo.")
    caption = page.inner_text("#caption")
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert "cat" in caption and page.evaluate("navigator.clipboard.readText()") == caption

    page.click("summary")
    expect(page.locator("#ours p")).to_have_text(caption)
    for side in ("#ours", "#plain"):
        expect(page.locator(f"{side} .passes").first).to_contain_text("cat")
    words = page.inner_text("body")
    assert "pass mark" in words and "grounded" not in words and fits(page)

    choose(page, "a" * 80 + ".jpg", b"text")
    expect(page.locator("#status")).to_contain_text("not an image")
    assert page.is_hidden("#result") and fits(page) and all(url.startswith(real.url) for url in urls)


@pytest.mark.parametrize("name", ["a.heic", "a.tiff"])
def test_a_format_that_the_browser_lacks_has_a_preview(page, quick, name):
    photo, file = Image.open(CAT).resize((90, 60)), io.BytesIO()
    pillow_heif.from_pillow(photo).save(file) if name == "a.heic" else photo.save(file, "TIFF")
    page.goto(quick.url)
    choose(page, name, file.getvalue())
    expect(page.locator("#photo")).to_have_js_property("naturalWidth", 90)
    expect(page.locator("#photo")).to_be_visible()
    expect(page.locator("#status")).to_contain_text("and not checked")


def test_a_key_a_default_length_and_a_server_that_stops(page, tiny_model, tmp_path):
    options = ("--model", tiny_model, "--threads", 1, "--api-key", "sésame", "--length", "long")
    stalls = """
import time
from flb_edge.runtime.session import Session
def write(*arguments, **keywords):
    yield "A cat sits"
    time.sleep(60)
Session.write = write
"""
    with running(*options, env=at_startup(tmp_path, stalls)) as client:
        page.goto(client.url)
        expect(page.locator("#length")).to_have_value("long")
        page.set_input_files("#file", CAT)
        for told, key in (("needs its API key", "猫"), ("That key is wrong", "sésame")):
            expect(page.locator("#status")).to_contain_text(told)
            assert fits(page)
            page.fill("#key", key)
            page.press("#key", "Enter")
        expect(page.locator("#caption")).to_have_text("A cat sits")
        client.server.kill()
        expect(page.locator("#status")).to_contain_text("connection to the server was lost")
        assert page.is_visible("#cut") and page.is_hidden("#copy") and page.is_hidden("#login")
    with running(*options, "--port", client.base_url.port):
        page.click("#retry")
        expect(page.locator("#copy")).to_be_visible()
        assert page.is_hidden("#cut") and page.is_hidden("#retry")


def test_whatever_the_model_says_stays_text(page, quick):
    markup = "<img src=x><b>bold</b>"
    events = [{"text": markup}, {"caption": markup, "model": markup}]
    comparison = pages.render("comparison.html", explanation=saying(markup))
    page.route("**/caption*", lambda route: route.fulfill(body="".join(json.dumps(e) + "\n" for e in events)))
    page.route("**/comparison*", lambda route: route.fulfill(body=json.dumps({"html": comparison}) + "\n"))
    page.goto(quick.url)
    page.set_input_files("#file", CAT)
    page.click("summary")
    for place in ("#status", "#caption", "#ours p", "#plain .thing", ".left-out"):
        expect(page.locator(place)).to_contain_text(markup)
    assert page.locator("b, img:not(#photo)").count() == 0


def test_a_saved_page_fits_a_phone(page):
    long, photo = "IMG_20240101_" * 8, pages.data_url(Image.new("RGB", (640, 480)))
    page.set_content(pages.render("explanation.html", file=long, image=photo, explanation=saying(long)))
    assert fits(page)
