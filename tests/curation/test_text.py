"""What users type stays as they typed it, and a table past the limits is refused."""

import itertools

import pandas as pd
import pytest

from tabero_lake import LakeError

TEXTS = ["T", "N", "F", "1.10", "007", "'-z"]


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_no_text_changes_on_its_way_through_a_csv(lake, cli, tmp_path):
    texts = ["".join(each) for each in itertools.product(["", "'", "-", " ", "\r", '"'], repeat=3)]
    texts = [*(text + "a" for text in texts), "n/a", "1e3", "true", " ", "a\r\nb", "a;b"]
    labels = {f"text_{number}": texts[number : number + 6] for number in range(0, len(texts), 6)}
    lake.annotate(pd.DataFrame({"episode_index": range(6), **labels}))
    cli("episodes", "--out", file := tmp_path / "all.csv", "--root", lake.root)
    assert (lake.annotate(file).values, lake.annotate(pd.read_csv(file)).values) == (0, 0)
    assert lake.episodes()[list(labels)].fillna(" ").to_dict("list") == labels


@pytest.mark.parametrize("form", ["frame", "parquet", "json"])
def test_a_typed_table_keeps_its_text_and_any_edit_of_it(lake, tmp_path, form):
    def given(**labels):
        table, file = pd.DataFrame({"episode_index": range(6), **labels}), tmp_path / f"labels.{form}"
        if form == "parquet":
            table.to_parquet(file)
        elif form == "json":
            table.to_json(file, orient="records")
        lake.annotate(table if form == "frame" else file)
        return lake.episodes()[list(labels)].to_dict("list") == labels

    assert given(code=TEXTS, answer=["yes", "no"] * 3, version=["1.10"] * 6, size=list(range(6)))
    assert given(version=["1.1"] * 6)


def test_a_csv_column_is_text_where_another_type_would_lose_something(lake, tmp_path):
    rows = ["grade,axis,version,serial,seen", f"F,Y,1.10,{10**20 + 1},y", f"F,Y,1.1,{10**20 + 2},N"]
    lines = (f"{key},{row}" for key, row in zip(["episode_index", 0, 1], rows, strict=True))
    (tmp_path / "a.csv").write_text("\n".join(lines))
    lake.annotate(tmp_path / "a.csv")
    assert lake.episodes()[rows[0].split(",")][:2].to_numpy().tolist() == [
        ["F", "Y", "1.10", str(10**20 + 1), True],
        ["F", "Y", "1.1", str(10**20 + 2), False],
    ]
    (tmp_path / "b.csv").write_text("episode_index,mark\n0,F\n1,A\n2,T\n")
    lake.annotate(tmp_path / "b.csv")
    assert lake.episodes()["mark"][:3].tolist() == ["F", "A", "T"]


def test_an_argument_is_text_unless_it_is_plainly_a_number_or_a_truth_value(lake, cli):
    typed = {"TRUE": True, "no": False, "-3": -3, "0.25": 0.25, "1e-3": 0.001}
    typed |= {text: text for text in (*TEXTS, "NO", "3,4", "50%", "+4930123", "faux")}
    options = [part for number, text in enumerate(typed) for part in ("--set", f"label_{number}={text}")]
    assert cli("annotate", "soft", *options, "--set", "keep=n", "--root", lake.root).exit_code == 0
    row = cli("episodes", "--json", "--root", lake.root).json["episodes"][0]
    assert [repr(row[f"label_{number}"]) for number in range(len(typed))] == list(map(repr, typed.values()))
    assert row["keep"] is False


def test_bytes_that_are_not_utf8_get_a_sentence(lake, cli):
    for command in (
        ["episodes", "--where", "language = '\udce9'"],
        ["freeze", "--as", "a", "--note", "\udce9"],
    ):
        ran = cli(*command, "--root", lake.root)
        assert (ran.exit_code, "is not UTF-8" in ran.stderr) == (2, True)
    with pytest.raises(LakeError, match="is not Unicode"):
        lake.annotate("soft", note="caf\udce9")


def test_numbers_sort_by_size_beside_words(lake, cli):
    sizes = ["100", "n/a", "9", None, "-2.5", "10"]
    lake.annotate(pd.DataFrame({"episode_index": range(6), "size": sizes}))
    for sort, order in (
        ("size", [4, 2, 5, 0, 1, 3]),
        ("-size", [0, 5, 2, 4, 1, 3]),
        ("-task_id,size", [4, 5, 3, 2, 0, 1]),
    ):
        rows = cli("episodes", "--sort", sort, "--json", "--root", lake.root).json["episodes"]
        assert [row["episode_index"] for row in rows] == order


def test_a_table_past_the_limits_is_refused_and_empty_rows_do_not_count(lake, tmp_path):
    file, wide = tmp_path / "labels.csv", ",".join(f"c{number}" for number in range(4000))
    pd.DataFrame({"episode_index": [0] * 250_001}).to_parquet(tmp_path / "long.parquet")
    with pytest.raises(LakeError, match="limit of 250,000 rows"):
        lake.annotate(tmp_path / "long.parquet")
    for header, rows in (("grade", 250_001), (wide, 3001)):
        file.write_text(f"episode_index,{header}\n" + "0,1\n" * rows)
        with pytest.raises(LakeError, match="limit of 250,000 rows and 10,000,000 cells"):
            lake.annotate(file)
    file.write_text("episode_index,grade\n" + "0,1\n" * 5000 + ",\n" * 250_000)
    assert lake.annotate(file).values == 1
