"""What the page draws is what the episode holds, however odd that is."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tabero_lake import Lake
from tests.inside import track
from tests.recorders import write_generic, write_tabero
from tests.review.steps import IN_BROWSER, arrived, choose, opened, says, seek, walk

pytestmark = IN_BROWSER
PIXELS = "(c) => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    def spoil(number, demo):
        demo.arrays["actions"][4, 10] = np.nan
        demo.arrays["states/deformable_object/soft_pastry005/nodal_pos_w"][:, 3] = np.nan
        demo.arrays["obs/gripper_marker_motion"][5:, :, 1, :, 1] += 30

    folder = tmp_path_factory.mktemp("odd")
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_tabero(folder / "in", lengths=[20], edit=spoil), "soft")
    wide, depth = np.random.default_rng(0).normal(size=(20, 44)), np.zeros((20, 32, 48, 1), "f4")
    wide[7, 40], depth[1:] = np.nan, np.linspace(1, 2, 48)[:, None]
    arrays = {"actions": wide, "obs/clock": 1.7e9 + np.arange(20) / 20, "obs/front_depth": depth}
    demos = [arrays, {name: values[:0] for name, values in arrays.items()}, {"actions": wide[:9]}]
    lake.ingest(write_generic(folder / "wide.hdf5", demos), "wide")
    lake.audit()
    with lake.review(port=0) as review:
        yield review.url


def pixels(canvas):
    height, values = canvas.evaluate(PIXELS)
    return np.reshape(values, (height, -1, 4))


def plot(page, name):
    choose(page, "Plot…", name)
    return page.locator(".plot", has=page.get_by_text(name, exact=True))


def test_plots_show_any_column_by_name_with_all_its_digits(page, odd):
    opened(page, odd, "wide 0")
    seek(page, 3)
    expect(plot(page, "obs.clock").locator(".legend")).to_have_text("1700000000.15")
    wide = page.locator(".plot").first
    expect(wide).to_contain_text(re.compile(r"40 \S+ \(1 not finite\)"))
    wide.get_by_label("Any of 44…").fill("33")
    page.keyboard.press("Enter")
    expect(wide.locator("[aria-pressed=true]")).to_have_count(1)
    expect(wide.locator("[aria-pressed=true]")).to_have_text(re.compile(r"^action_33 "))

    opened(page, odd, "soft 0")
    legend = plot(page, "actions").locator(".legend button")
    expect(legend).to_have_count(13)
    expect(legend.nth(0)).to_have_text(re.compile(r"^x "))
    expect(legend.nth(10)).to_have_text(re.compile(r"^[a-z].*1 not finite"))
    # Readings are in the text's own colour, whatever their curve's.
    expect(legend.nth(1).locator("span").first).to_have_css("color", "rgb(31, 41, 51)")


def test_scales_come_from_the_finite_values_of_the_whole_episode(page, odd):
    opened(page, odd, "soft 0")
    seek(page, 10)
    red, _, blue, alpha = pixels(page.locator(".turnable"))[:-20].T
    assert ((alpha > 50) & (red > 200) & (blue < 100)).any()
    arrows = pixels(page.locator(".tile", has_text="Left markers").locator("canvas"))[..., 3]
    assert arrows.any() and not arrows[-1].any()
    # The audit's finding at frame 4 is shaded from top to bottom.
    shaded = pixels(page.locator(".plot canvas").first)[0]
    frames = (np.flatnonzero((shaded[:, 0] > 150) & (shaded[:, 3] > 0)) - 44) / (len(shaded) - 46) * 19
    assert 4 in frames.round()

    opened(page, odd, "wide 0")
    seek(page, 5)
    grey = pixels(page.locator("canvas.camera"))[16, :, 0]
    assert grey[0] > 230 > grey[24] > 70 > grey[-1]


def test_a_finding_is_shaded_up_to_its_stop(page, odd):
    def with_findings(route):
        found = [{"frame": 2, "stop": 9}, {"frame": 14, "stop": None}]
        told = {"severity": "warning", "message": "stuck for 5 frames from frame 2"}
        route.fulfill(json=route.fetch().json() | {"findings": [each | told for each in found]})

    page.route("**/api/episode?*", with_findings)
    opened(page, odd, "soft 0")
    seek(page, 0)
    shaded = pixels(page.locator(".plot canvas").first)[0, :, 3] > 0
    frames = (np.flatnonzero(shaded) - 44) / (len(shaded) - 46) * 19
    assert set(frames.round()) == {0, *range(2, 9), 14}


def test_an_episode_without_frames_says_so_and_can_be_passed(page, odd):
    opened(page, odd, "wide 0")
    walk(page, ("n", "wide 1"))
    says(page, "#trouble", "No frames")
    page.keyboard.type("iog f")
    walk(page, ("n", "wide 2"))


def test_a_damaged_or_missing_video_stops_only_its_own_tile(page, lake, tmp_path):
    with lake.review(port=0) as review:
        stored = track(lake.select()[1]).stored
        missing, damaged = (
            tmp_path.joinpath((stored.storage.folder / stored.videos[name].file).url)
            for name in ("agentview_rgb", "eye_in_hand_rgb")
        )
        missing.unlink()
        damaged.write_bytes(damaged.read_bytes()[:100])
        opened(page, review.url, "soft 1")
        seek(page, 7)
        for name in ("agentview", "eye_in_hand"):
            expect(page.locator(".tile", has_text=name)).to_contain_text("No picture: ")
        expect(page.locator("canvas.camera:visible")).to_have_count(2)
        page.keyboard.press("n")
        arrived(page, "soft 2")


def test_the_page_fits_a_phone(page, odd):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(odd)
    for title in ("Columns", "Freeze"):
        page.get_by_text(title, exact=True).click()
        box = page.locator(".menu[open] > div").bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 375
        page.locator(".menu[open] input").first.focus()
        page.keyboard.press("Escape")
        expect(page.locator(".menu[open]")).to_have_count(0)
    opened(page, odd, "soft 0")
    assert page.locator("#scrub").bounding_box()["width"] > 150
