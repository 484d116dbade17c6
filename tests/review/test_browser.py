"""The page, end to end in headless Chromium."""

import json
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect

from tabero_lake import Lake
from tests.recorders import frame_number
from tests.review.conftest import HOSTILE
from tests.review.steps import IN_BROWSER, arrived, listed, mark, opened, saved, says, seek, walk

pytestmark = IN_BROWSER
# In one script, so that nothing can be drawn between reading the cursor and the pictures.
SHOWN = """() => [document.querySelector("#clock").dataset.frame, [...document.querySelectorAll("canvas.camera")].map(
    (c) => [c.height, c.width, [...c.getContext("2d").getImageData(0, 0, c.width, c.height).data]])]"""


def numbers(page):
    frame, cameras = page.evaluate(SHOWN)
    return int(frame), [
        frame_number(np.reshape(pixels, (height, width, 4))) for height, width, pixels in cameras
    ]


def at(page, frame):
    expect(page.locator("#clock")).to_have_attribute("data-frame", str(frame))
    return numbers(page)[1]


def test_the_picture_is_that_of_the_frame_under_the_cursor(page, review, lake):
    opened(page, review.url, "soft 0")
    for frame in (150, 3, 199, 77):
        page.locator("#scrub").fill(str(frame))
        assert at(page, frame) == [frame] * 4
    for key in ("ArrowRight", "Shift+ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    assert at(page, 67) == [67] * 4
    page.wait_for_url("**frame=67*")
    page.reload()
    assert at(page, 67) == [67] * 4
    page.keyboard.press(" ")
    page.wait_for_function("() => document.querySelector('#clock').dataset.frame > 67")
    for _ in range(5):
        frame, pictures = numbers(page)
        assert pictures == [frame] * 4
    page.keyboard.press("g")
    assert at(page, peak := lake.select()[0].row["peak_frame"]) == [peak] * 4
    assert page.locator(".tile").count() == 7 and page.title() == "soft 0 · Review"
    expect(page.locator("#language")).to_have_value(HOSTILE)

    page.keyboard.press("n")
    arrived(page, "soft 1")
    page.get_by_role("button", name="obs.gripper_width is not finite").click()
    assert at(page, 5) == [5] * 4
    expect(page.locator(".finding", has_text="gripper_width")).to_contain_text("error: ")

    opened(page, review.url, "arrays 0")
    page.locator("#scrub").fill("21")
    assert at(page, 21) == [21]
    page.keyboard.press("n")
    arrived(page, "blind 0")
    assert (page.locator(".tile").count(), page.locator(".plot").count()) == (0, 3)


def test_verdicts_come_from_the_keyboard_and_can_be_undone(page, review, lake):
    listed(page, review.url + "?where=keep+is+null")
    page.keyboard.press("Enter")
    arrived(page, "soft 0")
    mark(page, 10, 19)
    page.keyboard.press("m")
    expect(page.locator("#matches a").first).to_contain_text("soft")
    for key, text in (("a", "grasp"), ("t", "kr <b>"), ("l", " up")):
        page.keyboard.press(key)
        page.keyboard.press("End")
        page.keyboard.type(text)
        page.keyboard.press("Enter")
    says(page, "#crumb", HOSTILE + " up")
    walk(page, ("s", "soft 0"), ("k", "soft 1"), ("r", "soft 2"))
    saved(page, "soft 1 rejected")
    expect(page.locator("#saving")).to_have_class("rejected")
    says(page, "#crumb", "2 reviewed")
    walk(page, ("u", "soft 1"))
    saved(page, "soft 1 verdict cleared")
    says(page, "#crumb", "1 reviewed")
    walk(page, ("p", "soft 0"))
    page.keyboard.press("Escape")
    expect(page.locator("#count")).to_have_text("4 of 5 episodes")
    row = lake.select(where="keep is not null")[-1].row
    expected = {
        "episode_index": 0,
        "keep": True,
        "note": "kr <b>",
        "language": HOSTILE + " up",
        "success": False,
        "range_grasp": "[[10, 20]]",
    }
    assert {name: row[name] for name in expected} == expected


def test_the_list_explains_filters_and_freezes(page, review, lake, tmp_path):
    page.goto(review.url)
    expect(page.get_by_role("cell", name=HOSTILE).first).to_be_visible()
    bars = page.locator(".bars").first.locator("span")
    bars.nth(0).drag_to(bars.nth(1))
    expect(page.locator("#count")).to_have_text("3 of 5 episodes")
    page.get_by_text("Freeze", exact=True).click()
    page.locator("#set-name").fill("short")
    page.keyboard.press("Enter")
    expect(page.locator("#frozen")).to_contain_text("Froze 3 episodes")
    assert sorted(lake.episodes("short")["num_frames"]) == [8, 9, 12]
    page.locator("#where").fill("sucess")
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("did you mean 'success'")
    page.go_back()
    expect(page.locator("#count")).to_have_text("3 of 5 episodes")
    with Lake(tmp_path / "nothing").review(port=0) as empty:
        page.goto(empty.url)
        expect(page.locator("main")).to_contain_text("tabero-lake ingest")


def test_nothing_is_lost_to_a_killed_server_or_a_full_disk(page, lake):
    command = [sys.executable, "-m", "tabero_lake", "review", "--root", lake.root, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            opened(page, url := server.stdout.readline().strip(), "soft 2")
        finally:
            server.kill()
    page.keyboard.press("s")
    says(page, "#unsaved", "Not saved: soft 2 marked as failed")
    page.on("dialog", lambda dialog: dialog.accept())
    with lake.review(port=urlsplit(url).port) as review:
        page.goto(review.url)
        saved(page, "soft 2 marked as failed")
        opened(page, review.url, "soft 1")
        page.route(
            "**/api/save*",
            lambda route: route.fulfill(status=400, body=json.dumps({"error": "No space left"})),
            times=1,
        )
        page.keyboard.press("k")
        page.get_by_role("button", name="Retry").click()
        saved(page, "soft 1 kept")
    assert lake.label_history()["value"].tolist() == [False, True]


def test_each_stretch_is_shown_and_judged_on_its_own(page, lake):
    lake.annotate(lake.select()[0], range_trial=[(20, 80), (100, 160)], range_grasp=[(30, 35)], success=False)
    with lake.review(lake.select().during("trial"), port=0) as review:
        opened(page, review.url, second := "soft 0 (100 to 159)")
        expect(page.locator("#success")).to_contain_text("Failed")
        for frame, key in ((10, "i"), (19, "o")):
            page.locator("#scrub").fill(str(frame))
            assert at(page, frame) == [100 + frame] * 4
            page.keyboard.press(key)
        page.keyboard.press("m")
        expect(page.locator("#matches a").first).to_contain_text(first := "soft 0 (20 to 79)")
        page.keyboard.press("a")
        page.keyboard.type("grasp")
        for key in ("Enter", "s", "p"):
            page.keyboard.press(key)
        arrived(page, first)
        expect(page.locator("#ranges")).to_contain_text("grasp: 10 to 14")
        seek(page, 12)
        for key in "xr":
            page.keyboard.press(key)
        arrived(page, second)
        saved(page, f"{first} rejected")
    columns = ["keep", "success", "range_grasp", "range_trial"]
    ranges = ["[[110, 120]]", "[[20, 80], [100, 160]]"]
    rows = [
        [each.row[name] for name in columns] for each in (lake.select()[0], *lake.select().during("trial"))
    ]
    assert rows == [[None, False, *ranges], [False, False, *ranges], [None, True, *ranges]]
