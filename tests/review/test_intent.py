"""The page saves no label, and freezes no set, that the user did not mean."""

from contextlib import closing
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tabero_lake import Lake
from tests.resilience.servers import wait_until
from tests.review.proxy import Proxy
from tests.review.steps import IN_BROWSER, arrived, history, listed, opened, ready, saved, says, walk

pytestmark = IN_BROWSER
TYPE_AT_ONCE = """(text) => [...text].forEach(
    (key) => document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true})))"""


def click(page, name):
    page.get_by_role("button", name=name).click()


def cut_judge_and_undo(page, proxy, lake):
    opened(page, proxy.url, "plain 0")
    proxy.drop()
    page.keyboard.press("k")
    says(page, "#unsaved", "Not saved: plain 0 kept")
    says(page, "main", "the server does not answer")
    ready(page)
    proxy.drop("api/save")
    walk(page, ("u", "plain 0"), ("s", "plain 0"), ("s", "plain 0"))
    says(page, "#saving", "4 not saved")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    arrived(page, "plain 0")
    expect(page.locator("#keep")).to_have_attribute("aria-pressed", "false")
    proxy.restore()
    saved(page, "plain 0 marked as failed")
    says(page, "#success", "Failed")
    assert history(lake) == [
        (0, "keep", True),
        (0, "keep", None),
        (0, "success", True),
        (0, "success", False),
    ]


def test_changes_land_in_their_order_after_a_dropped_connection(page, proxy, plain):
    cut_judge_and_undo(page, proxy, plain)


def test_changes_land_in_their_order_on_s3(page, s3, s3_root, plain):
    s3.put(f"{plain.root}/", s3_root, recursive=True)
    lake = Lake(s3_root, workers=1)
    with lake.review(port=0) as review, closing(Proxy(review.url)) as proxy:
        cut_judge_and_undo(page, proxy, lake)


def test_a_change_lands_once_though_its_request_comes_late_or_its_answer_never(page, proxy, plain):
    opened(page, proxy.url, "plain 0")
    proxy.stall("api/save")
    walk(page, ("k", "plain 1"), ("u", "plain 0"))
    says(page, "#unsaved", "the server is silent")
    expect(page.get_by_role("button", name="Discard")).to_have_count(0)
    proxy.restore()
    click(page, "Retry")
    saved(page, "plain 0 verdict cleared")
    proxy.resume()
    wait_until(lambda: len(proxy.answered) == len(proxy.held) > 0, "the late request")

    proxy.drop_answers("api/save")
    walk(page, ("r", "plain 1"))
    says(page, "#unsaved", "the server does not answer")
    plain.annotate(plain.select()[0], keep=None)
    proxy.restore()
    saved(page, "plain 0 rejected")
    assert [value for *_, value in history(plain)] == [True, None, False, None]


def test_keys_for_an_episode_that_is_not_on_screen_are_ignored(page, proxy, plain):
    opened(page, proxy.url, "plain 0")
    proxy.stall()
    page.keyboard.type("rrr")
    says(page, "#ignored", "Nothing was saved for r")
    says(page, "#silent", "The server is silent")
    proxy.resume()
    arrived(page, "plain 1")
    expect(page.locator("#silent")).to_have_count(0)

    # The note's first half meets no episode, and its second half must not run as keys.
    proxy.stall("api/episode")
    page.keyboard.type("ntc")
    proxy.resume()
    says(page, "#title", "plain 2")
    page.keyboard.type("rushed, unsure")
    says(page, "#ignored", "Your text is ignored")
    walk(page, ("Enter", "plain 2"))
    # Nor must text that never had a box. One script sends it, so that no load can put a pause in it.
    page.evaluate(TYPE_AT_ONCE, "works")
    ready(page)
    says(page, "#ignored", "Nothing was saved for s")
    page.locator("#keep").dblclick()
    arrived(page, "plain 3")
    saved(page, "plain 2 kept")
    assert history(plain) == [(0, "keep", False), (2, "keep", True)]


def test_no_verdict_is_taken_before_the_first_picture(page, review, lake):
    with closing(Proxy(review.url)) as proxy:
        proxy.stall("api/frames")
        page.goto(proxy.url)
        page.get_by_role("link", name="soft 1").click()
        says(page, "#title", "soft 1")
        page.keyboard.press("k")
        says(page, "#ignored", "Nothing was saved for k")
        proxy.resume()
        arrived(page, "soft 1")
    assert history(lake) == []


def test_text_goes_to_its_box_and_only_enter_saves_it(page, proxy, plain):
    opened(page, proxy.url, "plain 0")
    page.get_by_label("Faster").focus()
    page.keyboard.press("Tab")
    page.keyboard.type("obs.eef_pose")
    expect(page.get_by_label("Remove this plot")).to_be_visible()
    expect(page.locator(".plot b").last).to_have_text("obs.eef_pose")
    page.keyboard.press("Enter")

    page.keyboard.type("lhalf a tho")
    walk(page, ("Escape", "plain 0"))
    expect(page.locator("#language")).to_have_value("")
    page.keyboard.type("tslips")
    page.locator("#reject").click()
    says(page, "#refused", "Note: press Enter")
    page.keyboard.press("Enter")
    saved(page, "plain 0 note “slips”")
    page.keyboard.type("lunfinished")
    page.locator("#home").click()
    says(page, "#lost", "Instruction not saved, since Enter was not pressed: unfinished")
    says(page, "#count", "52 episodes")
    assert history(plain) == [(0, "note", "slips")]


def test_a_second_tab_asks_before_it_overwrites(page, proxy, plain):
    plain.annotate(plain.select()[0], keep=True)
    other = page.context.new_page()
    for tab in (page, other):
        opened(tab, proxy.url, "plain 0")
    walk(page, ("r", "plain 1"))
    saved(page, "plain 0 rejected")
    walk(other, ("k", "plain 1"), ("r", "plain 2"))
    says(other, "#unsaved", "plain 0 kept, since it was changed elsewhere (rejected). 1 more")
    plain.annotate(plain.select()[0], keep=None)
    click(other, "Save anyway")
    says(other, "#unsaved", "changed elsewhere (verdict cleared)")
    click(other, "Save anyway")
    for tab in (page, other):
        saved(tab, "plain 1 rejected")

    # This tab still shows plain 1 without a verdict.
    walk(page, ("k", "plain 2"))
    click(page, "Discard")
    says(other, "#saving", "Discarded: plain 1 kept")
    assert history(plain) == [*((0, "keep", each) for each in (True, False, None, True)), (1, "keep", False)]


def test_start_opens_the_first_episode_without_a_verdict(page, proxy, plain):
    plain.annotate(plain.select()[:50], keep=True)
    listed(page, proxy.url)
    click(page, "Start")
    arrived(page, "plain 50")


def test_only_the_list_on_screen_is_frozen(page, proxy, plain):
    def freeze(answer):
        if not page.locator("#set-name").is_visible():
            page.get_by_text("Freeze", exact=True).click()
        page.locator("#set-name").fill("left")
        page.get_by_role("button", name="Freeze these").dblclick()
        says(page, "#frozen", answer)

    opened(page, proxy.url + "?where=keep+is+null", "plain 0")
    proxy.drop("api/save")
    walk(page, ("r", "plain 1"))
    page.keyboard.press("Escape")
    says(page, "#count", "52 episodes")
    freeze("changes that are not saved yet")
    page.keyboard.press("Escape")
    page.locator("#count").click()
    proxy.restore()
    says(page, "#count", "51 of 52")

    page.locator("#where").fill("episode_index < 3")
    freeze("the condition that you typed")
    page.locator("#where").press("Escape")
    plain.annotate(plain.select()[1], keep=False)
    freeze("the list has changed")
    page.reload()
    freeze("Froze 50 episodes as left")
    assert plain.episodes("left")["episode_index"].tolist() == list(range(2, 52))
    says(page, "#frozen", "Froze 50")


def test_an_unsaved_change_is_not_left_behind_unnoticed(page, proxy, plain):
    opened(page, proxy.url, "plain 0")
    proxy.drop("api/save")
    walk(page, ("k", "plain 1"))
    says(page, "#saving", "1 not saved")
    other = page.context.new_page()
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    with page.expect_event("close"):
        asked.value.accept()
    proxy.restore()
    with plain.review(port=0) as elsewhere:
        other.goto(elsewhere.url)
        says(other, "#notices", f"1 not saved under port {urlsplit(proxy.url).port}")
        other.goto(proxy.url)
        saved(other, "plain 0 kept")
        listed(other, elsewhere.url)
        expect(other.locator("#notices")).to_be_empty()
