"""Plots of streams, on the page and in a picture, have every peak at its time and no line across a gap."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tabero_lake import Lake
from tests.logs.writers import ARM, MS, START, session, wrench, write_mcap
from tests.review.steps import IN_BROWSER, opened
from tests.review.test_pictures import pixels, plot
from tests.review.test_server import ask

PEAK, DIP, FAULT, LAST = 4321, 7007, 9000, 9990  # milliseconds; frames come every 50


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    odd = {PEAK: 80, DIP: -30, FAULT: np.nan, LAST: 20}
    rows = [
        wrench(START + n * MS, [0, 0, odd.get(n, n % 2), 0, 0, 0])
        for n in range(10_000)
        if not 1000 < n < 3000
    ]
    rows[500], rows[5000] = rows[5000], rows[500]
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_mcap(folder / "push", rows), "push", fps=20)
    lake.ingest(write_mcap(folder / "panda", session()), "panda")
    return lake


def shown(review, episode, request="episode", **more):
    status, found = ask(review, f"api/{request}", collection=episode.collection, id=episode.id, **more)
    assert status == 200 and "trouble" not in found, found
    return found


def test_a_peak_between_frames_survives_in_a_bounded_curve(logs):
    with logs.review(port=0) as review:
        scene = shown(review, episode := logs.select("push")[0])
    sent = scene["panels"][0]["curves"][2]
    axis = logs.show("push", 0).axes[0]
    assert [panel["title"] for panel in scene["panels"]] == [axis.get_title("left"), "Wrench torque (N m)"]
    for x, y in (np.array([sent["x"], sent["y"]], float), axis.lines[2].get_data()):
        assert len(x) < 3100
        np.testing.assert_allclose(np.c_[x * 50, y][np.abs(y) > 1], [[PEAK, 80], [DIP, -30], [LAST, 20]])
        np.testing.assert_allclose(x[np.isnan(y)] * 50, [3000, FAULT])
        assert np.diff(x)[np.isfinite(np.diff(y))].max() < 1
    assert (scene["peaks"], sent["faults"], sent["faulty"]) == ([PEAK // 50], [FAULT / 50], 1)
    np.testing.assert_array_equal(np.array(sent["readings"], float), episode["signal.wrench"][:, 2])


def test_a_stretch_counts_its_own_frames(logs):
    logs.annotate(logs.select("push"), range_press=(80, 90))
    stretch = logs.select("push").during("press")
    with logs.review(stretch, port=0) as review:
        _, scene = ask(review, "api/episode", collection="push", id=f"{stretch[0].id}[80:90]")
    sent = scene["panels"][0]["curves"][2]
    np.testing.assert_allclose(sent["x"], np.arange(500) / 50)
    assert (scene["peaks"], sent["y"].index(80)) == ([6], PEAK - 4000)


def test_a_stretch_within_a_gap_is_shown_empty(logs):
    logs.annotate(logs.select("push"), range_silence=(30, 40))
    stretch = logs.select("push").during("silence")
    with logs.review(stretch, port=0) as review:
        _, scene = ask(review, "api/episode", collection="push", id=f"{stretch[0].id}[30:40]")
    assert (scene["peaks"], scene["panels"][0]["curves"][2]["y"]) == ([], [])
    assert logs.show(stretch, 0)._repr_png_()


def test_joints_have_the_recorders_names_and_the_menu_has_streams_but_no_pictures(logs):
    with logs.review(port=0) as review:
        scene = shown(review, logs.select("panda")[0])
    (joints,) = (panel for panel in scene["panels"] if panel["name"] == "signal.joints")
    assert [curve["name"] for curve in joints["curves"]] == ARM
    assert len(joints["curves"][0]["y"]) == 200
    assert {"ft.wrench.force", "joint_states.position"} <= set(scene["names"])
    assert [name for name in scene["names"] if name.endswith(".data")] == []
    assert [line.get_label() for line in logs.show("panda", 0).axes[-1].lines[:7]] == ARM


@pytest.mark.parametrize("log", ["pr2_joints", "reem_wave", "rover_arm_sim", "ur3e_two_wrenches"])
def test_every_stream_of_a_real_log_keeps_its_extremes(real_logs, tmp_path, log):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(real_logs / log, "log", fps=30)
    episode = lake.select()[0]
    with lake.review(port=0) as review:
        scene = shown(review, episode)
        assert len(scene["panels"]) == 3
        for name in scene["names"]:
            panel = shown(review, episode, "curves", name=name)
            recorded = episode.stream(name).values.reshape(-1, len(panel["columns"])).astype(float)
            for curve in panel["curves"]:
                column, y = recorded[:, panel["columns"].index(curve["name"])], np.array(curve["y"], float)
                for pick in (np.fmin, np.fmax):
                    np.testing.assert_equal(pick.reduce(y), pick.reduce(column))
    assert lake.show("log", 0)._repr_png_()


class TestInBrowser:
    pytestmark = IN_BROWSER

    def test_the_peak_is_drawn_where_its_key_leads_and_the_gap_is_empty(self, page, logs):
        with logs.review(port=0) as review:
            opened(page, review.url, "push 0")
            page.keyboard.press("g")
            expect(page.locator("#clock")).to_have_attribute("data-frame", str(PEAK // 50))
            force = plot(page, "ft.wrench.force")
            force.get_by_role("button", name="z").click()
            red, green, _, alpha = pixels(force.locator("canvas")).T
            times = (np.arange(len(red)) - 44) / (len(red) - 46) * 10_000
            curve = (alpha > 50) & (red < 40) & (green > 140)
            assert abs(times[curve[:, :10].any(axis=1)] - PEAK).max() < 30
            assert not curve[(times > 1050) & (times < 2950)].any()
