"""The page ranks by the scores, plots them, and leads to the frames behind them."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tabero_lake.review import scatters
from tests.review.conftest import HOSTILE
from tests.review.steps import IN_BROWSER, arrived, listed, opened, says
from tests.review.test_pictures import pixels
from tests.review.test_server import ask
from tests.scoring.demos import lake_of, late, reach
from tests.scoring.test_storing import label_as_before

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


@pytest.fixture
def arm(tmp_path):
    """Demo 3 is late, demo 5 jerks twice, and demo 8 is alone in its task."""
    demos = [late(reach(seed), 5 * (seed == 3)) for seed in range(8)]
    demos[5]["actions"][np.r_[40:45, 70:75]] += 0.3
    lake_of(tmp_path, demos, task=HOSTILE)
    return lake_of(tmp_path, [reach(9)], file="b", task="push")


def test_the_list_goes_by_the_rank_and_never_by_a_label_called_quality(arm, monkeypatch):
    label_as_before(arm, monkeypatch, quality=-1)
    with arm.review(port=0) as review:
        before = ask(review, "api/list")[1]
        assert before["scores"]["missing"] == 9 and "score_excess" not in before["shown"]
        assert ask(review, "api/scores", task=0)[1]["plots"] == []
        excess = arm.score().table["score_excess"]
        page = ask(review, "api/list", walk="again")[1]
    assert [row["episode_index"] for row in page["rows"]] == excess.sort_values(
        ascending=False
    ).index.tolist()
    assert page["shown"][:3] == ["score_rank", "score_excess", "score_reason"]


def test_points_are_the_demos_own_and_a_crowd_keeps_its_outliers(arm, monkeypatch):
    arm.score()
    with arm.review(port=0) as review:
        found = ask(review, "api/scores", task=0, where="episode_index > 1")[1]
        for plot, up in zip(found["plots"], (1, 2), strict=False):
            starts = {
                found["rows"][str(each["row"])]["episode_index"]: [each["x"], each["y"]]
                for each in plot["points"]
            }
            assert starts == {
                seed: pytest.approx(reach(seed)["position"][0, [0, up]]) for seed in range(2, 8)
            }
        monkeypatch.setattr(scatters, "_CELLS", 2)
        plots = ask(review, "api/scores", task=0)[1]["plots"]
    (points,) = (plot["points"] for plot in plots if plot["title"] == "disagreement")
    assert len(points) <= 3 and arm.episodes()["score_disagreement"].idxmax() in [
        each["row"] for each in points
    ]


def test_a_stretch_has_its_own_score_in_its_own_frames(arm):
    arm.annotate(arm.select(), range_end=(30, 90))
    ends = arm.select().during("end")
    asked = {"collection": "arm", "id": f"{ends[5].id}[30:90]"}
    arm.score()
    with arm.review(ends, port=0) as review:
        assert ask(review, "api/episode", **asked)[1]["low"] == []
        arm.score(ends)
        low = ask(review, "api/episode", **asked)[1]["low"]
    assert [[frame for frame in (12, 42) if span["start"] <= frame < span["stop"]] for span in low] == [
        [12],
        [42],
    ]


class TestInBrowser:
    pytestmark = IN_BROWSER

    def test_one_key_leads_to_the_frames_and_a_lag_has_its_command(self, page, arm):
        table = arm.score().table
        with arm.review(port=0) as review:
            opened(page, review.url, "arm 5")
            spans = json.loads(table["range_low_score"][5])
            for start, _ in [*spans, spans[0]]:
                page.keyboard.press("b")
                expect(page.locator("#clock")).to_have_attribute("data-frame", str(start))
            shaded = pixels(page.locator(".plot canvas").first)[0, :, 3] > 0
            at = [shaded[44 + round(frame / 89 * (len(shaded) - 46))] for frame in (10, 42, 57, 72)]
            assert at == [False, True, False, True]
            page.keyboard.press("x")
            expect(page.locator("#ranges")).to_be_empty()
            opened(page, review.url, "arm 3")
            says(page, "#score", "5 frames late")
            expect(page.locator("#score code")).to_have_text(f"{table['score_lag_fix'][3]} --root {arm.root}")
            opened(page, review.url, "arm 8")
            says(page, "#score", "No rank: its task has fewer than 5 demos")
            assert arm.label_history().empty

            arm.drop(arm.select()[:1])
            listed(page, review.url)
            says(page, "#scores", "No score for 7 of these episodes, or their task has changed since. Run")
            opened(page, review.url, "arm 4")
            says(page, "#score", "Run tabero-lake score arm")

    def test_a_point_opens_its_episode_and_the_plots_stay(self, page, arm):
        arm.score()
        page.set_viewport_size({"width": 375, "height": 667})
        with arm.review(port=0) as review:
            listed(page, review.url)
            says(page, "#scores", "No rank for 1 of these episodes: its task has fewer than 5")
            page.get_by_text("Scores and coverage").click()
            says(page, "#task", HOSTILE)
            chart = page.get_by_role("img", name="start and grasp, from above")
            assert chart.bounding_box()["width"] < 375
            points = chart.locator("path").all()
            highest = np.argmax([reach(seed)["position"][0, 1] for seed in range(8)])
            min(points, key=lambda point: point.bounding_box()["y"]).click()
            arrived(page, f"arm {highest}")
            page.keyboard.press("Escape")
            page.get_by_role("button", name="Next task").click()
            expect(page.locator("#task")).to_have_text(re.compile("push$"))
            expect(chart.locator("path.kind0")).to_have_count(1)


def test_a_corrected_instruction_does_not_end_a_walk_by_score(arm):
    worst = arm.score().table.query("score_rank < 0.4").sort_values("score_rank")["episode_id"].tolist()
    walk = {"where": "score_rank < 0.4", "walk": "one"}
    with arm.review(port=0) as review:
        assert [row["episode_id"] for row in ask(review, "api/list", **walk)[1]["rows"]] == worst
        arm.annotate(arm.select(where=f"episode_id = '{worst[0]}'"), language="another")
        shown = ask(review, "api/episode", collection="arm", id=worst[0], **walk)[1]
    assert shown["next"]["episode_id"] == worst[1]
