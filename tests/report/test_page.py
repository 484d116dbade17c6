import html
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

from tabero_lake import Lake, LakeWarning
from tabero_lake.report import peaks_chart
from tests.recorders import write_tabero
from tests.scoring.demos import lake_of, reach


def sections(page):
    """The visible text under each heading."""
    parts = re.split(r"<h2>(.*?)</h2>", page.partition("<body>")[2])
    texts = [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split()) for part in parts]
    return dict(zip(["top", *texts[1::2]], texts[0::2], strict=True))


def test_the_report_tells_the_stored_results(judged, markup, cli, tmp_path):
    result = cli("report", "--root", judged.root, "--out", tmp_path / "report.html")
    assert (result.exit_code, result.stderr) == (0, "")
    page = (tmp_path / "report.html").read_text()
    text = sections(page)
    assert "Safe success 16.7% 1 of 6" in text["top"]
    assert "soft tabero 4 67 3 s 1 1 3 1 1" in text["What the lake holds"]
    assert re.search(
        r"libero_spatial task 0 4 75.0% \S+ 3 of 4 25.0%", text["Success against safe success, by task"]
    )
    assert markup in text["Success against safe success, by task"]
    assert re.findall(r"soft (\d) demo", text["The worst episodes"]) == ["3", "1", "2", "0"]
    assert "2 episodes of stack: no FEM nodes" in text["Why safety is unknown"]
    assert "soft 3 demo_3 attribute num_samples is <b>5" in text["Audit"]
    assert "<script" not in page
    assert [link[:22] for link in re.findall(r'(?:src|href)="(.*?)"', page)] == ["data:image/png;base64,"]


def test_episodes_without_results_are_said_to_lack_them(tmp_path):
    lake, out = Lake(tmp_path / "root", workers=1), tmp_path / "report.html"
    lake.ingest(write_tabero(tmp_path / "in"), name="soft")
    with pytest.warns(LakeWarning, match="results for 2 of 2 episodes"):
        text = sections(lake.report(out=out).read_text())
    assert "2 of 2 episodes have no audit results" in text["Audit"] and "The worst episodes" not in text

    lake.safety()
    with pytest.warns(LakeWarning, match="no audit results"):
        text = sections(lake.report(out=out).read_text())
    assert re.findall(r"soft (\d) demo", text["The worst episodes"]) == ["1", "0"]

    lake.safety(threshold_max=9, threshold_rms=0.7)
    lake.audit()
    lake.ingest(write_tabero(tmp_path / "in", task=1), name="soft")
    with pytest.warns(LakeWarning, match="results for 2 of 4 episodes"):
        page = lake.report(out=out).read_text()
    assert "fem_rms_peak <= 0.7" in sections(page)["Success against safe success, by task"]
    assert "No fault was found in 2 episodes" in sections(page)["Audit"]
    assert page.count("<img") == 2


def test_only_an_html_file_is_written(judged, cli, tmp_path):
    result = cli("report", "--root", judged.root, "--out", tmp_path / "report.pdf")
    assert result.exit_code == 2 and ".html" in result.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium: apt-get install chromium")
def test_a_browser_draws_it_offline_and_markup_stays_text(judged, markup, tmp_path):
    page, picture = judged.report(out=tmp_path / "report.html"), tmp_path / "page.png"
    browser = subprocess.run(
        [
            *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
            *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
            *(
                "--enable-logging=stderr",
                f"--user-data-dir={tmp_path / 'profile'}",
                "--window-size=1100,1800",
            ),
            *("--dump-dom", f"--screenshot={picture}", page.as_uri()),
        ],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert "<title>Demonstration report: soft, stack</title>" in browser.stdout
    assert "<script" not in browser.stdout and browser.stdout.count("<img") == 1
    assert markup in sections(browser.stdout)["Success against safe success, by task"]
    # The page's policy would log any attempt to fetch or run something.
    assert "CONSOLE" not in browser.stderr
    # Only the chart's unsafe marks are this orange, so the embedded picture was decoded.
    pixels = np.asarray(Image.open(picture).convert("RGB")).astype(int)
    assert (np.abs(pixels - (226, 142, 77)).max(axis=2) < 6).sum() > 10


def test_each_collection_keeps_its_own_rule(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    for seed, name in enumerate(("by_asset", "stored", "unscored")):
        lake.ingest(write_tabero(tmp_path / name, seed=seed), name=name)
    lake.safety("by_asset", thresholds={"soft_pastry005": 0.8})
    lake.safety("stored", threshold_max=9, threshold_rms=0)
    lake.audit()
    with pytest.warns(LakeWarning, match="no safety results for 2 of 6"):
        page = lake.report(out=tmp_path / "report.html").read_text()
    text = sections(page)
    assert "by_asset : Per-asset rule" in text["Success against safe success, by task"]
    assert "stored : Two-threshold rule" in text["Success against safe success, by task"]
    worst = re.findall(r"(\w+ \d) demo", text["The worst episodes"])
    assert worst == ["stored 1", "stored 0", "by_asset 1", "by_asset 0"]
    assert page.count("<img") == 3


def test_tasks_of_different_suites_and_objects_stay_apart(tmp_path, monkeypatch):
    lake, drawn = Lake(tmp_path / "root", workers=1), []
    for suite, asset in (("libero_spatial", "a"), ("libero_object", "a"), ("libero_object", "b")):
        write_tabero(tmp_path / "in" / asset, suite=suite, asset=asset)
    lake.ingest(tmp_path / "in", "soft")
    assert lake.safety(thresholds={"a": 0.7, "b": 0.7}).by_task["episodes"].tolist() == [2, 2, 2]
    monkeypatch.setattr(peaks_chart, "_draw", lambda axis, groups, *_: drawn.extend(map(len, groups)))
    with pytest.warns(LakeWarning, match="no audit"):
        page = lake.report(out=tmp_path / "page.html").read_text()
    assert drawn == [2, 2, 2] and "What each threshold would keep" in page


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_an_unknown_outcome_is_no_failure_in_the_headline_or_in_a_task(tmp_path):
    lake = lake_of(tmp_path, map(reach, range(7)))
    for chosen, success in ((slice(0, 3), True), (slice(3, 4), False)):
        lake.annotate(lake.select()[chosen], success=success)
    lake_of(tmp_path, [reach(9)], file="b", task="push")
    text = sections(lake.report(out=tmp_path / "report.html").read_text())
    interval = "{:.0f}\N{EN DASH}{:.0f}%".format(
        *100 * np.array(binomtest(3, 4).proportion_ci(method="wilson"))
    )
    assert f"Success 75.0% 3 of 4, and 4 unknown · {interval}" in text["top"]
    tasks = text["Success against safe success, by task"]
    assert f"reach arm 7 75.0% {interval} 3 of 4, and 3 unknown" in tasks
    assert "push arm 1 \N{EN DASH}" in tasks


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_every_rule_is_named_and_a_set_has_its_own_title_and_results(tmp_path, monkeypatch):
    def report(name):
        drawn.clear()
        page = lake.report(name, out=tmp_path / "report.html").read_text()
        return sections(page)["top"], re.findall(r"<b>soft</b>: .*fem_rms_peak &lt;= ([\d.]+)\.", page)

    def draw(axis, groups, peak, limit):
        drawn.extend(set(group[limit]) for group in groups if peak == "fem_rms_peak")

    lake, drawn = Lake(tmp_path / "root", workers=1), []
    monkeypatch.setattr(peaks_chart, "_draw", draw)
    lake.ingest(write_tabero(tmp_path / "in", peaks=(0.4, 1.2)), "soft")
    lake.safety(threshold_max=99, threshold_rms=0.7)
    lake.select().freeze("strict")
    lake.safety(lake.select("soft")[1:], threshold_max=99, threshold_rms=5)
    top, rules = report("soft")
    assert rules == ["0.7", "5"] and "Safe 100.0% 2 of 2" in top
    # Each mark lies in a row with its own threshold.
    assert drawn == [{0.7}, {5}]
    top, rules = report("strict")
    assert top.startswith("Demonstration report: strict ")
    assert rules == ["0.7"] and "Safe 50.0% 1 of 2" in top
