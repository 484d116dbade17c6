"""The report's section on scores."""

import re

import pytest

from tests.scoring.demos import lake_of, late, reach

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


def test_the_lowest_comes_first_with_its_reason_and_stale_scores_are_not_shown(tmp_path, markup):
    def section():
        page = lake.report(out=tmp_path / "report.html").read_text()
        assert "<script>" not in page
        return page.partition("<h2>Quality</h2>")[2].partition("<h2>")[0]

    lake_of(tmp_path, [late(reach(seed), 5 * (seed == 3)) for seed in range(7)], task=markup)
    lake = lake_of(tmp_path, [reach(9)], file="b", task="push")
    assert "No episode has a score" in section()
    lake.score()
    shown = section()
    assert re.findall(r"<b>arm (\d+)</b>", shown)[0] == "3"
    assert ">lag<" in shown and "lag=5" in shown
    assert "1 episodes have no rank: its task has fewer than 5" in shown
    assert shown.count("data:image/png") == 2
    lake.drop(lake.select(where="episode_index = 0"))
    shown = section()
    assert "6 episodes have no score" in shown and "<b>arm" not in shown
