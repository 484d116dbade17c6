"""What a user does on the page, and waits for."""

import pytest
from playwright.sync_api import expect

from tests.review.browsing import find_chromium

IN_BROWSER = [pytest.mark.slow, pytest.mark.skipif(not find_chromium(), reason="needs chromium")]
expect.set_options(timeout=30_000)


def ready(page):
    """The page takes keys that change labels."""
    page.wait_for_function("() => document.body.dataset.keys === 'ready'")


def listed(page, url):
    page.goto(url)
    ready(page)


def opened(page, url, title):
    page.goto(url)
    page.get_by_role("link", name=title, exact=True).click()
    arrived(page, title)


def arrived(page, title):
    expect(page.locator("#title")).to_have_text(title)
    ready(page)


def walk(page, *steps):
    """Each step is a key, and the episode that is on screen after it."""
    for key, title in steps:
        page.keyboard.press(key)
        arrived(page, title)


def says(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)


def saved(page, text):
    expect(page.locator("#saving")).to_have_text(f"Saved: {text}")


def seek(page, frame):
    page.locator("#scrub").fill(str(frame))
    expect(page.locator("#clock")).to_have_attribute("data-frame", str(frame))


def mark(page, first, last):
    for frame, key in ((first, "i"), (last, "o")):
        seek(page, frame)
        page.keyboard.press(key)


def choose(page, label, name):
    """As a click on one of a box's suggestions does, which headless Chromium does not draw."""
    page.get_by_label(label).focus()
    page.get_by_label(label).evaluate(
        """(box, name) => {
            box.value = name;
            box.dispatchEvent(new InputEvent("input", {inputType: "insertReplacementText"}));
        }""",
        name,
    )


def history(lake):
    """Each change that has reached the lake, as the demo's number, the label and its value."""
    rows = lake.label_history()[["episode_id", "label", "value"]].to_numpy().tolist()
    return [(int(id_.rpartition("_")[2]), label, value) for id_, label, value in rows]
