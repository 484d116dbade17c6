"""The episode table, --where and --out."""

import csv
import json

import pandas as pd
import pytest

from tabero_lake import Lake, LakeError
from tests.recorders import write_isaaclab, write_tabero

FORMULA = '=HYPERLINK("x")'


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    lake = Lake(folder / "root", workers=1)

    def attributes(**values):
        return lambda number, demo: demo.attrs.update(values)

    soft = write_tabero(
        folder / "soft", success=[True, False], language=FORMULA, edit=attributes(seed=7, safe=True)
    )
    lake.ingest(soft, "soft")
    lake.ingest(write_isaaclab(folder / "lab.hdf5", success=None, edit=attributes(seed="none")), "lab")
    return lake


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("success", [("soft", 0)]),
        ("not success", [("soft", 1)]),
        ("success is null and num_frames > 7", [("lab", 1)]),
        ("task_id != 3", [("soft", 0), ("soft", 1)]),
        ("SUITE = 'libero_spatial' AND episode_index IN (1, 5)", [("soft", 1)]),
        ("seed = 'none' and episode_index = 0", [("lab", 0)]),
    ],
)
def test_a_missing_value_never_selects_a_row(lake, where, expected):
    assert (
        list(lake.episodes(where=where)[["collection", "episode_index"]].itertuples(index=False)) == expected
    )


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sucess", "unknown column 'sucess'; did you mean 'success'"),
        ('suite = "libero_spatial"', "text goes in single quotes"),
        ("safe", "run `tabero-lake safety` first"),
        ("audit_errors = 0", "run `tabero-lake audit` first"),
        ("success and", "cannot apply the condition"),
        ("", "cannot apply the condition"),
        ("true; select 1", "cannot apply the condition"),
    ],
)
def test_a_wrong_condition_names_its_cause(lake, cli, where, message):
    ran = cli("episodes", "--where", where, "--root", lake.root)
    assert (ran.exit_code, ran.stdout) == (1, "")
    assert message in ran.stderr


def test_a_condition_cannot_read_files(lake, tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    with pytest.raises(LakeError, match="cannot apply"):
        lake.episodes(where=f"(select count(*) from read_csv('{tmp_path}/a.csv')) > 0")


def test_out_writes_each_format_and_text_stays_text(lake, cli, tmp_path):
    for suffix in ("csv", "parquet", "json"):
        assert cli("episodes", "soft", "--out", tmp_path / f"a.{suffix}", "--root", lake.root).exit_code == 0
    with (tmp_path / "a.csv").open(newline="") as file:
        assert [row["language"] for row in csv.DictReader(file)] == [f"'{FORMULA}"] * 2
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), lake.episodes("soft"))
    rows = json.loads((tmp_path / "a.json").read_text())
    assert rows == cli("episodes", "soft", "--json", "--root", lake.root).json["episodes"]
    assert [(row["language"], row["success"], row["attr_safe"], row["video_note"]) for row in rows] == [
        (FORMULA, True, True, None),
        (FORMULA, False, True, None),
    ]
    assert cli("episodes", "--out", tmp_path / "a.xlsx", "--root", lake.root).exit_code == 2


def test_an_unknown_collection_root_or_episode_is_named(lake, cli, tmp_path, monkeypatch):
    assert "unknown collection 'sof'; did you mean 'soft'?" in cli("ls", "sof", "--root", lake.root).stderr
    for command in ("ls", "episodes", "safety", "verify", "gc"):
        ran = cli(command, "--root", tmp_path / "typo", "--json")
        assert (ran.exit_code, "there is no lake" in ran.json["error"]) == (1, True)
    assert not (tmp_path / "typo").exists()
    with pytest.raises(IndexError, match="no episode 2; its episodes are 0 to 1"):
        lake["soft"].episode(2)
    monkeypatch.setenv("TABERO_LAKE_ROOT", lake.root)
    assert [each["name"] for each in cli("ls", "--json").json["collections"]] == ["soft", "lab"]


@pytest.mark.parametrize(
    "root", ["s3://key:secret@bucket/a", "s3://key:sec/ret@bucket/a", "s3://bucket/a?key=secret"]
)
def test_credentials_in_a_root_are_refused_without_being_repeated(cli, root):
    ran = cli("ls", "--root", root)
    assert (ran.exit_code, "credentials" in ran.stderr, "sec" in ran.stderr) == (2, True, False)


def test_attributes_of_several_collections_keep_their_values(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    for name, attrs in {"a": {"Foo": 1, "seed": 2**60 + 1}, "b": {"foo": 2, "seed": 0.5}}.items():
        file = write_isaaclab(
            tmp_path / f"{name}.hdf5", edit=lambda _, demo, attrs=attrs: demo.attrs.update(attrs)
        )
        lake.ingest(file)
    assert list(lake.episodes(where="foo = 2")["collection"]) == ["b", "b"]
    assert lake.episodes()["seed"][0] == str(2**60 + 1)
