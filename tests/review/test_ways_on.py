"""Lists, searches and ranges lead on, and never to a dead end."""

import numpy as np
from playwright.sync_api import expect

from tests.recorders import write_generic
from tests.review.steps import IN_BROWSER, arrived, choose, listed, mark, opened, ready, saved, says, walk

pytestmark = IN_BROWSER


def test_twelve_comparable_matches_of_the_list_are_labelled_from_one_search(page, plain, tmp_path):
    # Another robot, with the very same numbers.
    twins = [
        {"obs/eef_pose": plain.select()[0]["obs.eef_pose"], "actions": np.full((30, 5), n)} for n in (0, 1)
    ]
    plain.ingest(write_generic(tmp_path / "other.hdf5", twins), "other")
    with plain.review(where="episode_index < 13", port=0) as review:
        opened(page, review.url, "plain 0")
        mark(page, 5, 14)
        page.keyboard.type("agrasp\n")
        mark(page, 5, 14)
        choose(page, "Search on…", "obs.eef_pose")
        page.keyboard.press("m")
        says(page, "#searched", "obs.eef_pose")
        expect(matches := page.locator("#matches a")).to_have_count(12)
        titles = [text.partition(":")[0] for text in matches.all_inner_texts()]
        assert set(titles) == {f"plain {number}" for number in range(1, 13)}
        for title in titles:
            if title == titles[0]:
                matches.first.click()
            else:
                page.keyboard.press("j")
            arrived(page, title)
            page.keyboard.type("a\n")
        says(page, "#saving", f"Saved: {titles[-1]} grasp")
        page.locator("#home").click()
        says(page, "#count", "15 of 54")
        ready(page)
        walk(page, ("u", titles[-1]))
        saved(page, f"{titles[-1]} grasp cleared")
    assert plain.episodes("plain")["range_grasp"].count() == 12


def test_a_stored_range_is_edited_and_a_mark_dropped(page, proxy, plain):
    plain.annotate(plain.select()[0], range_grasp=[(5, 20), (25, 28)])
    opened(page, proxy.url, "plain 0")
    mark(page, 8, 12)
    page.keyboard.type("agrasp\n")
    says(page, "#refused", "To edit that range, click it first")
    page.get_by_role("button", name="grasp: 5 to 19").click()
    mark(page, 8, 12)
    page.keyboard.type("a\n")
    saved(page, "plain 0 grasp 8 to 12, 25 to 27")
    assert plain.select()[0].row["range_grasp"] == "[[8, 13], [25, 28]]"
    mark(page, 1, 2)
    page.keyboard.press("d")
    says(page, "#mark", "none marked")


def test_a_set_is_reviewed_by_its_split(page, plain):
    plain.select()[:20].freeze("some", splits={"train": 0.75, "val": 0.25})
    numbers = plain.episodes("some", where="split = 'val'")["episode_index"].tolist()
    with plain.review("some", where="split = 'val'", port=0) as review:
        listed(page, review.url)
        says(page, "#count", f"{len(numbers)} of 20")
        walk(page, ("Enter", f"plain {numbers[0]}"), ("k", f"plain {numbers[1]}"))
        saved(page, f"plain {numbers[0]} kept")


def test_the_order_is_steady_while_the_sorted_label_changes(page, proxy, plain):
    plain.annotate(plain.select()[:3], keep=False)
    listed(page, proxy.url + "?sort=nonsense&page=x")
    says(page, "#message", "Not sorted")
    page.get_by_role("button", name="verdict").click()
    says(page, "thead", "verdict ▲")
    page.get_by_role("link", name="plain 0").click()
    arrived(page, "plain 0")
    for number in range(3):
        page.keyboard.press("k")
        saved(page, f"plain {number} kept")
        page.reload()
        arrived(page, f"plain {number + 1}")
    says(page, "#crumb", "4 of 52")


def test_a_drag_that_ends_outside_a_histogram_reaches_to_its_end(page, proxy):
    listed(page, proxy.url)
    choose(page, "Histogram…", "episode_index")
    page.locator(".card", has_text="episode_index").locator(".bars span").nth(20).hover()
    page.mouse.down()
    page.mouse.move(1270, 600)
    page.mouse.up()
    says(page, "#count", "12 of 52")
