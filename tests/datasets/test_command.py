"""`tabero-lake episodes`."""

import shutil

import pandas as pd
import pytest

from tabero_lake import Lake
from tabero_lake.cli.episodes import _listing


def test_columns_sort_and_limit(two, cli):
    options = ["--columns", "Collection,num_frames", "--sort", "success,-num_frames", "--limit", 3]
    ran = cli("episodes", *options, "--root", two.lake.root)
    assert ran.stdout.splitlines() == [
        "collection  num_frames",
        "soft                 4",
        "soft                13",
        "soft                11",
        "3 of 7 episodes",
    ]
    rows = [{"collection": "soft", "num_frames": frames} for frames in (4, 13, 11)]
    assert cli("episodes", *options, "--json", "--root", two.lake.root).json == {"count": 3, "episodes": rows}
    for option in ("--columns", "--sort"):
        ran = cli("episodes", option, "num_frame", "--root", two.lake.root)
        assert (ran.exit_code, "did you mean 'num_frames'" in ran.stderr) == (2, True)


def test_a_file_of_some_columns_can_be_edited_and_read_back(two, cli, tmp_path):
    lake = Lake(shutil.copytree(two.lake.root, tmp_path / "root"), workers=1)
    lake.annotate(lake.select()[5:], keep=True)
    file = tmp_path / "labels.csv"
    cli(
        "episodes",
        "--columns",
        "num_frames",
        "--sort",
        "-keep,num_frames",
        "--out",
        file,
        "--root",
        lake.root,
    )
    table = pd.read_csv(file)
    assert list(table) == ["collection", "episode_id", "num_frames", "keep", "label_changes"]
    assert table["num_frames"].tolist() == [6, 8, 4, 7, 9, 11, 13]
    table.loc[2, "keep"] = False
    table.to_csv(file, index=False)
    assert cli("annotate", "--from", file, "--root", lake.root, "--json").json["values"] == 1
    assert lake.episodes(where="not keep")["num_frames"].tolist() == [4]
    assert "keep" in cli("episodes", "--root", lake.root).stdout.split()


@pytest.mark.parametrize("room", [45, 60, 80])
def test_the_table_fits_a_terminal_and_names_what_it_leaves_out(two, monkeypatch, room):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(room))
    names = ["collection", "episode_index", "suite", "task_id", "num_frames", "success", "episode_id"]
    text = _listing(two.lake.episodes("soft")[names], as_asked=False)
    assert max(map(len, text.splitlines())) <= room
    assert all(name in text for name in names)
    assert "collection=soft" in text
