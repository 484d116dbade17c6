import csv
import io
from concurrent.futures import ThreadPoolExecutor

import intake
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.runtime import cells
from tests.recorders import write_tabero


def column(lake, name):
    return [None if pd.isna(value) else value for value in lake.episodes()[name].tolist()]


def test_labels_are_typed_columns_with_a_history(lake):
    failed = lake.select(where="not success")
    done = lake.annotate(failed, keep=False, note="=1+1 掉了", grade=2)
    lake.annotate(failed[1], Grade=2.5, note=None)
    assert (done.episodes, done.values) == (2, 6)
    assert column(lake, "grade") == [None, 2, None, None, 2.5, None]
    assert column(lake, "note") == [None, "=1+1 掉了", None, None, None, None]
    assert len(lake.select(where="keep is not false")) == 4
    last = lake.label_history().tail(2)
    assert last[["label", "value", "earlier"]].to_numpy().tolist() == [
        ["grade", 2.5, 2],
        ["note", None, "=1+1 掉了"],
    ]
    assert lake.label_history()["time"].is_monotonic_increasing
    assert intake.open_catalog(f"{lake.root}/catalog.yaml")["soft.labels"].read()["keep"].count() == 2
    for wrong in (
        {"grade": "good"},
        {"keep": "no"},
        {"num_frames": 3},
        {"safe": True},
        {"x": [1, 2]},
        {"x": np.inf},
    ):
        with pytest.raises(LakeError):
            lake.annotate("soft", wrong)
    assert len(lake.label_history()) == 8


def test_language_and_success_are_overridden_for_every_job(lake, tmp_path):
    lake.safety(threshold_max=99, threshold_rms=99)
    lake.annotate(lake.select()[1], success=True, language="lift it")
    row = lake.select()[1].row
    assert [row[name] for name in ("language", "recorded_language", "recorded_success", "safe_success")] == [
        "lift it",
        "do task 0",
        False,
        True,
    ]
    lake.export_lerobot(
        lake.select(where="success and task_id = 0"), tmp_path / "out", codebase_version="v2.1"
    )
    assert "lift it" in (tmp_path / "out/meta/tasks.jsonl").read_text()
    assert lake.safety(threshold_max=99, threshold_rms=99).success == 5
    lake.annotate(lake.select()[1], success=None)
    assert column(lake, "safe_success")[1] is False


def test_labels_survive_appends_replaced_demos_and_gc(tmp_path, cli):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in"), "soft")
    lake.annotate(lake.select()[1], keep=True, range_grasp=(2, 5))
    write_tabero(tmp_path / "in", seed=3)
    write_tabero(tmp_path / "in", task=1)
    lake.ingest(tmp_path / "in", "soft")
    lake.gc(older_than=0)
    assert column(lake, "keep") == [None, True, None, None]
    cli("episodes", "--out", file := tmp_path / "ranges.csv", "--root", lake.root)
    for overwrite in (False, True):
        with pytest.raises(LakeError, match="changed or restored after their range_grasp"):
            lake.select().during("grasp")
        lake.annotate(file, overwrite=overwrite)
    assert lake.select().during("grasp")[0].recorded_frames.tolist() == [2, 3, 4]


def test_writers_at_once_lose_nothing(lake):
    selection = lake.select()

    def write(number):
        Lake(lake.root).annotate(selection[number % 2], {f"by_{number}": number})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    assert [column(lake, f"by_{number}")[number % 2] for number in range(6)] == list(range(6))


def test_frame_ranges_limit_a_selection(lake, cli):
    ran = cli(
        "annotate",
        "soft",
        "--where",
        "episode_index = 1",
        "--range",
        "slip=1:3",
        "--range",
        "slip=6:9",
        "--root",
        lake.root,
    )
    assert ran.exit_code == 0
    lake.annotate(
        lake.select(pd.DataFrame({"episode_index": [1, 2], "start": [8, 0], "stop": [10, 4]})), frames="slip"
    )
    slips = lake.select().during("slip")
    assert [(e.index, e.recorded_frames.tolist()) for e in slips] == [
        (1, [1, 2]),
        (1, [6, 7, 8, 9]),
        (2, [0, 1, 2, 3]),
    ]
    np.testing.assert_array_equal(slips[1]["actions"], lake.select()[1]["actions"][6:10])
    for wrong in ((3, 12), (5, 2), (-1, 3), (1.5, 3), "soon"):
        with pytest.raises(LakeError, match="episode 1"):
            lake.annotate(lake.select()[1], range_slip=wrong)
    with pytest.raises(LakeError, match="did you mean 'slip'"):
        lake.select().during("slips")


def saved(rows, path, form):
    """As a spreadsheet saves them: numbers rounded, truth values in capitals, and in its own dialect."""

    def cell(text):
        if text in ("True", "False"):
            return (
                text == "True"
                if form == "xlsx"
                else {"True": "WAHR", "False": "FALSCH"}[text]
                if form == "german"
                else text.upper()
            )
        try:
            number = float(text)
        except ValueError:
            return text
        return number if form == "xlsx" else f"{number:.10g}".replace(".", "," if form == "german" else ".")

    rows = [
        ["My labels"],
        [],
        [title.title() if form == "utf16" else title for title in rows[0]],
        *([cell(text) for text in row] for row in rows[:0:-1]),
        [""] * 3,
    ]
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path := path.with_suffix(".xlsx"))
        return path
    text = io.StringIO()
    csv.writer(text, delimiter={"german": ";", "utf16": "\t"}.get(form, ",")).writerows(rows)
    path.write_bytes(text.getvalue().encode({"utf16": "utf-16", "german": "utf-8-sig"}.get(form, "utf-8")))
    return path


@pytest.mark.parametrize("form", ["plain", "german", "utf16", "xlsx"])
def test_a_spreadsheet_round_trip_changes_only_what_was_edited(lake, cli, tmp_path, form):
    lake.safety(thresholds={"soft_pastry005": 0.7})
    lake.annotate(lake.select()[0], note="-slips, twice", third=1 / 3, code="007", range_grasp=(1, 4))
    cli("episodes", "--out", file := tmp_path / "labels.csv", "--root", lake.root)
    with file.open(newline="", encoding="utf-8-sig") as opened:
        rows = list(csv.reader(opened))
    assert (
        cli("annotate", "--from", saved(rows, file, form), "--root", lake.root).stdout == "No label changed\n"
    )
    for row, added in zip(
        rows, [("keep", "score"), ("True", "1.5"), ("", ""), ("False", "2"), *[("", "")] * 3], strict=True
    ):
        row += added
    rows[2][rows[0].index("language")] = "heb es hoch, schön"
    assert (
        cli("annotate", "--from", saved(rows, file, form), "--root", lake.root, "--json").json["values"] == 5
    )
    assert column(lake, "keep")[:4] == [True, None, False, None]
    assert column(lake, "score")[:4] == [1.5, None, 2, None]
    assert column(lake, "language")[:2] == ["do task 0", "heb es hoch, schön"]
    assert [column(lake, name)[0] for name in ("note", "third", "code")] == ["-slips, twice", 1 / 3, "007"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode_index,keep\n0,yes\n17,no\n", "row 3: no episode has episode_index '17'"),
        ("episode_index,keep\n0,yes\n1,maybe\n", "row 3, keep: expected true or false"),
        ("episode_index,keep\n0,yes\n0,no\n", "row 3, keep: an earlier row"),
        ("episode_index,keep,num_frames\n0,yes,7\n1,no,99\n", "row 3: num_frames is one of the lake's own"),
        ("episode_index,safe\n0,yes\n", "row 2: safe is one of the lake's own"),
        ("episode_index,size\n0,1\n1,2\n2,3o\n", "row 4, size: expected a number"),
        ('episode_index,size\n0,"1,234"\n', "may be 1234 or 1.234"),
        ("episode_index,keep\n0,yes,oops\n", "row 2: 'oops' stands in a column without a name"),
        ("episode,keep\n0,yes\n", "no column named episode_id or episode_index"),
        ("episode_index,note\n0,schön\n", "--encoding cp1252"),
    ],
)
def test_a_bad_row_refuses_the_whole_file(lake, tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text, encoding="cp1252")
    with pytest.raises(LakeError, match=message):
        lake.annotate(tmp_path / "labels.csv")
    assert lake.label_history().empty


def test_a_row_that_fits_several_collections_is_refused(lake, files):
    lake.ingest(files[0], "again")
    table = pd.DataFrame({"episode_index": [0], "keep": [True]})
    with pytest.raises(LakeError, match="row 2: episode_index 0 matches 2 episodes"):
        lake.annotate(table)
    lake.annotate(table, within="again")
    assert lake.episodes(where="keep")["collection"].tolist() == ["again"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False), st.sampled_from(".,"))
def test_any_number_is_read_back_in_either_spelling(number, mark):
    text = repr(number).replace(".", mark)
    assert cells.parsed(text, "number", mark) == number
    assert cells.shows(f"{number:.12g}".replace(".", mark), number)


@pytest.mark.parametrize("labelled_before", [False, True])
def test_an_older_table_never_undoes_newer_labels(lake, cli, tmp_path, labelled_before):
    if labelled_before:
        lake.annotate("soft", keep=True)
    cli("episodes", "--out", file := tmp_path / "old.csv", "--root", lake.root)
    lake.annotate(lake.select()[0], keep=False, success=False, language="newer")
    table = pd.read_csv(file)
    table.loc[2, "language"] = "edited"
    with pytest.warns(LakeWarning, match="have changed since are kept"):
        assert lake.annotate(table).values == 1
    assert [column(lake, name)[0] for name in ("keep", "success", "language")] == [False, False, "newer"]
    assert column(lake, "language")[2] == "edited"


def test_codes_and_notes_stay_text_and_no_sheet_is_passed_over(lake, tmp_path):
    (tmp_path / "a.csv").write_text("episode_index,code,note\n0,01,None\n1,1.10,-\n2,1.1,\n3,2,\n")
    lake.annotate(tmp_path / "a.csv")
    assert (column(lake, "code")[:3], column(lake, "note")[:2]) == (["01", "1.10", "1.1"], ["None", "-"])
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet()):
        sheet.append(["episode_index", "grade"])
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(LakeError, match="several sheets"):
        lake.annotate(tmp_path / "two.xlsx")


def test_a_table_is_refused_where_it_would_undo_or_miss_a_change(lake, cli, tmp_path):
    lake.annotate("soft", grade=1)
    cli("episodes", "--columns", "grade", "--out", file := tmp_path / "old.csv", "--root", lake.root)
    lake.annotate(lake.select()[0], grade=2)
    pd.read_csv(file).assign(grade=[3, None, 1, 1, 1, 1]).to_csv(file, index=False)
    with pytest.raises(LakeError, match=r"(?s)row 2, grade: .* has become 2.*row 3, grade: .* emptied"):
        lake.annotate(file)
    with pytest.warns(LakeWarning, match="1 empty cells"):
        lake.annotate(file, overwrite=True)
    assert column(lake, "grade") == [3, 1, 1, 1, 1, 1]


def test_an_index_alone_finds_no_episode_after_a_drop(lake, tmp_path):
    lake.select().freeze("v1")
    (file := tmp_path / "labels.csv").write_text("episode_index,grade\n2,7\n")
    lake.drop("soft", where="episode_index = 0")
    with pytest.raises(LakeError, match="row 2 has only an episode_index"):
        lake.annotate(file)
    lake.annotate(file, within="v1")
    assert column(lake, "grade") == [None, 7, None, None, None]
    lake.annotate(file, overwrite=True)
    assert column(lake, "grade") == [None, 7, 7, None, None]


def test_labels_follow_a_range_that_moves_a_little_and_stop_one_that_moves_more(lake):
    def trial(*frames):
        lake.annotate(lake.select()[1], range_trial=frames)
        return lake.select().during("trial")

    lake.annotate(trial(1, 10), keep=False)
    lake.annotate(trial(0, 10), note="moved")
    assert trial(0, 10).episodes()[["keep", "note"]].to_numpy().tolist() == [[False, "moved"]]
    with pytest.raises(LakeError, match="--range former="):
        trial(4, 11).episodes()
    lake.annotate(lake.select()[1], range_former=(1, 10), range_later=(0, 10))
    assert trial(4, 11).episodes()["keep"].isna().all()
