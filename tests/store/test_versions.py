"""Versions, gc and rm."""

import gzip
import json
import re
import shutil

import intake
import numpy as np
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.errors import Conflict
from tabero_lake.store import leases
from tests.recorders import frame_number, read_demos, write_tabero


def files(root):
    return {path for path in root.rglob("*") if path.is_file()}


def test_an_earlier_version_opens_by_number_or_id(lake, root, cli):
    versions = cli("ls", "soft", "--root", root, "--json").json["versions"]
    assert [(version["number"], version["episodes"], version["frames"]) for version in versions] == [
        (1, 2, 18),
        (2, 3, 27),
    ]
    assert versions == lake.versions("soft")
    assert versions[0]["id"] in cli("ls", "soft", "--root", root).stdout
    for version in (1, versions[0]["id"]):
        first = lake.collection("soft", version=version)
        assert (first.version, len(first), first.dataset().sizes["frame"], len(first.episodes())) == (
            1,
            2,
            18,
            2,
        )
    with pytest.raises(LakeError, match="no version 7; the versions kept are 1, 2"):
        lake.collection("soft", version=7)


def test_a_reader_keeps_its_version_through_a_replacement(lake, root, tmp_path):
    file = next((tmp_path / "first").rglob("*.hdf5"))
    expected = np.concatenate([demo.arrays["actions"] for demo in read_demos(file).values()])
    collection, stock = lake["soft"], intake.open_catalog(str(root / "catalog.yaml"))["soft"].read()
    windows = collection.windows("actions", 7)

    write_tabero(tmp_path / "first", lengths=(5, 6, 8), seed=9)
    with pytest.warns(LakeWarning, match="videos are missing or cannot be used"):
        assert lake.ingest(tmp_path / "first", "soft", replace=True).frames == 28

    np.testing.assert_array_equal(collection.dataset()["actions"][:18], expected)
    np.testing.assert_array_equal(stock["actions"][:18], expected)
    np.testing.assert_array_equal(windows[0]["actions"], expected[:7])


def test_gc_frees_old_versions_and_keeps_what_the_current_one_shares(lake, root, cli):
    before = {path: path.stat() for path in files(root)}
    planned = cli("gc", "--older-than", 0, "--dry-run", "--root", root, "--json").json
    assert files(root) == set(before)
    assert lake.gc(keep=2, dry_run=True).bytes < planned["bytes"]

    freed = lake.gc(older_than=0)

    assert (list(freed.paths), freed.bytes) == (planned["paths"], planned["bytes"])
    # Identical shards are links to one file, which is freed once, with its last name.
    held = {
        stat.st_ino for path, stat in before.items() if path.exists() or {"_commits", "_past"} & {*path.parts}
    }
    assert freed.bytes == sum({s.st_ino: s.st_size for s in before.values() if s.st_ino not in held}.values())
    assert [version["number"] for version in lake.versions("soft")] == [2]
    assert lake.verify(sources=True).problems == ()
    assert frame_number(lake["soft"].episode(1)["video.agentview_rgb"][4].values) == 4
    assert lake.gc(older_than=0).paths == ()


def test_a_reader_of_a_freed_version_gets_an_error_and_no_fill_values(lake):
    dataset = lake.collection("soft", version=1).dataset()
    lake.gc(older_than=0)
    with pytest.raises(LakeError, match="`gc` has freed this version"):
        dataset["actions"].load()


def test_gc_spares_what_a_running_job_reads_and_writes(lake, tmp_path):
    with lake._repository.job() as job:
        episode = lake.select()[0]
        expected = episode.read("actions")
        unfinished = job.collection_folder("other") / job.id / "half"
        unfinished.write(b"work in hand")
        lake.ingest(write_tabero(tmp_path / "third", task=2, seed=2), "soft")

        lake.gc(older_than=0)

        np.testing.assert_array_equal(episode.read("actions"), expected)
        assert unfinished.exists()
    assert any("data.zarr" in path for path in lake.gc(older_than=0).paths)


def test_a_silent_job_on_another_machine_is_abandoned_and_cannot_publish(lake, root):
    with lake._repository.job() as job:
        (job.graph_folder("g") / "half").write(b"x")
        (file,) = (root / "lake" / "_jobs").iterdir()
        lease = json.loads(file.read_text()) | {"machine": "elsewhere"}
        file.write_text(json.dumps(lease))
        assert not any("_graphs" in path for path in lake.gc(older_than=0).paths)

        file.write_text(json.dumps(lease | {"heartbeat": lease["heartbeat"] - leases.ABANDONED_SECONDS - 1}))
        assert f"lake/_graphs/g/{job.id}" in lake.gc(older_than=0).paths
        with pytest.raises(Conflict, match="abandoned"):
            job.publish_graph("g", {}, set(), {})


def test_gc_leaves_foreign_files_alone(lake, root):
    foreign = [root / "lake" / "notes.txt", root / "lake" / "soft" / "mine" / "a.txt", root / "b.txt"]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("keep")
    lake.gc(older_than=0)
    lake.remove("soft")
    assert all(path.exists() for path in foreign)


def test_rm_asks_first(lake, root, cli, tmp_path):
    lake.ingest(tmp_path / "second", "kept")
    for answer in ("n\n", ""):
        refused = cli("rm", "soft", "--root", root, input=answer)
        assert (refused.exit_code, list(lake)) == (1, ["soft", "kept"])
        assert "--yes" in refused.stderr

    assert cli("rm", "soft", "--root", root, input="y\n").exit_code == 0

    assert not files(root / "lake" / "soft")
    catalog = intake.open_catalog(str(root / "catalog.yaml"))
    assert sorted(catalog) == ["episodes", "kept", "kept.direct", "kept.episodes"]
    assert list(catalog["episodes"].read()["collection"]) == ["kept"]
    assert "unknown collection 'soft'" in cli("rm", "soft", "--yes", "--root", root).stderr


def test_rm_of_a_graph_and_of_the_last_collection(lake, root, cli):
    lake.build_graph(name="g")
    lake.build_graph(name="h")
    assert cli("rm", "g", "--graph", "--yes", "--root", root).exit_code == 0
    assert not files(root / "lake" / "_graphs" / "g")
    lake.remove("soft")
    listed = cli("ls", "--root", root, "--json").json
    assert (listed["collections"], [(each["name"], each["stale"]) for each in listed["graphs"]]) == (
        [],
        [("h", True)],
    )


@pytest.mark.parametrize("file", ["catalog.yaml", "manifest.json", "data.zarr.refs.json.gz"])
def test_an_unknown_format_version_is_refused_by_name(lake, root, file):
    for path in root.rglob(file):
        unpack, pack = (gzip.decompress, gzip.compress) if file.endswith(".gz") else (bytes, bytes)
        path.write_bytes(pack(re.sub(rb'(format_version"?: )3', rb"\g<1>9", unpack(path.read_bytes()))))
    with pytest.raises(LakeError, match="has format version 9, and this release reads format version 1"):
        lake["soft"].dataset()


def test_a_copied_root_is_a_lake_of_its_own(lake, root, tmp_path):
    copy = Lake(shutil.copytree(root, tmp_path / "copy 副本"), workers=1)
    shutil.rmtree(root)
    copy.ingest(write_tabero(tmp_path / "third", task=2, seed=2), "soft")
    copy.gc(older_than=0)
    assert (len(copy["soft"]), copy.verify(sources=True).problems) == (5, ())
