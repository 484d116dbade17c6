"""A catalog that users edit, break or lose."""

import shutil

import intake
import pandas as pd
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.recorders import write_tabero


def add_entry(root, name):
    pd.DataFrame({"a": [1, 2]}).to_csv(root / "notes.csv", index=False)
    file = root / "catalog.yaml"
    catalog = intake.open_catalog(str(file)) if file.exists() else intake.Catalog()
    catalog[name] = intake.readers.PandasCSV(intake.datatypes.CSV("{CATALOG_DIR}/notes.csv"))
    catalog.aliases[name] = name
    catalog.metadata["owner"] = "the lab"
    catalog.to_yaml_file(str(file))


def assert_entry_is_there(root):
    catalog = intake.open_catalog(str(root / "catalog.yaml"))
    assert (list(catalog["notes"].read()["a"]), catalog.metadata["owner"]) == ([1, 2], "the lab")
    return catalog


def test_an_entry_of_the_user_survives_every_kind_of_commit(lake, root, tmp_path):
    add_entry(root, "notes")
    lake.ingest(write_tabero(tmp_path / "third", task=2, seed=2), "soft")
    lake.safety()
    lake.build_graph()
    lake.gc(older_than=0)
    catalog = assert_entry_is_there(root)
    assert catalog["soft"].read().sizes["episode"] == len(catalog["soft.safety"].read()) == 5
    lake.remove("soft")
    assert "soft" not in list(assert_entry_is_there(root))


def test_a_lake_joins_a_catalog_that_was_there_first(root, tmp_path):
    root.mkdir()
    add_entry(root, "notes")
    lake = Lake(root, workers=1)
    lake.ingest(write_tabero(tmp_path / "first"), "soft")
    with pytest.raises(LakeError, match="an entry 'notes' that someone added"):
        lake.ingest(tmp_path / "first", "notes")
    assert sorted(assert_entry_is_there(root)) == [
        "episodes",
        "notes",
        "soft",
        "soft.direct",
        "soft.episodes",
    ]


@pytest.mark.parametrize("damage", [None, "", "entries: [unclosed", "version: 2\n"])
def test_a_lost_catalog_stops_all_work_until_it_is_rebuilt(lake, root, cli, tmp_path, damage):
    add_entry(root, "notes")
    lake.ingest(tmp_path / "second", "dropped")
    lake.remove("dropped")
    lake.safety()
    file = root / "catalog.yaml"
    before = lake.episodes()
    file.unlink() if damage is None else file.write_text(damage)

    for command in (["ls"], ["gc"], ["ingest", tmp_path / "second"]):
        refused = cli(*command, "--root", root)
        assert (refused.exit_code, "rebuild-catalog" in refused.stderr) == (1, True)
    assert cli("rebuild-catalog", "--root", root, "--json").json == {"collections": ["soft"]}

    pd.testing.assert_frame_equal(lake.episodes(), before)
    assert intake.open_catalog(str(file))["soft"].read().sizes["episode"] == 3
    if damage != "version: 2\n":
        assert_entry_is_there(root)
    if damage == "entries: [unclosed":
        assert (root / "catalog.yaml.broken").read_text() == damage


def test_a_foreign_catalog_is_never_overwritten(root, tmp_path, cli):
    root.mkdir()
    (root / "catalog.yaml").write_text("sources: {}\n")
    for command in (["ingest", write_tabero(tmp_path / "first")], ["rebuild-catalog"]):
        assert cli(*command, "--root", root).exit_code == 1
    assert [(path.name, path.read_text()) for path in root.iterdir()] == [("catalog.yaml", "sources: {}\n")]


def test_an_older_catalog_that_is_put_back_cannot_undo_commits(lake, root, tmp_path):
    file = root / "catalog.yaml"
    old = file.read_bytes()
    file.chmod(0o664)
    lake.ingest(tmp_path / "second", "newer")
    assert file.stat().st_mode & 0o777 == 0o664
    file.write_bytes(old)
    with pytest.raises(LakeError, match="is older than the lake; run `tabero-lake rebuild-catalog`"):
        lake.gc(older_than=0)
    lake.rebuild_catalog()
    assert (list(lake), lake.verify().problems) == (["soft", "newer"], ())


def test_with_damaged_copies_nothing_is_deleted(lake, root):
    (root / "catalog.yaml").unlink()
    max((root / "lake/_commits").iterdir()).write_text("")
    (root / "lake/_jobs/20260101T000000Z-00000000.json").write_text("")
    with pytest.warns(LakeWarning, match="commit 1 is restored"):
        lake.rebuild_catalog()
    assert (len(lake["soft"]), lake.gc(dry_run=True).dry_run) == (2, True)

    (root / "catalog.yaml").unlink()
    shutil.rmtree(root / "lake/_commits")
    with pytest.raises(LakeError, match="the catalog and its copies are gone"):
        lake.gc(older_than=0)
    assert len(list(root.glob("lake/soft/*/manifest.json"))) == 2
