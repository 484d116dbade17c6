"""What a commit writes: when it reaches the disk, who may read it, and how it grows with the lake."""

import os
import stat
from pathlib import Path

import intake
import pandas as pd
import pytest
import yaml

from tabero_lake import Lake
from tabero_lake.runtime.location import Location
from tabero_lake.store.episode_table import concat_tables
from tests.recorders import write_tabero
from tests.resilience.scenarios import few_fields
from tests.store.small import files, recording


def every_kind_of_write(lake, tmp_path):
    yield lake.ingest(write_tabero(tmp_path / "in", videos=["agentview_rgb"], edit=few_fields), "soft")
    yield lake.ingest(write_tabero(tmp_path / "more", task=1, seed=1, edit=few_fields), "soft")
    yield lake.annotate("soft", keep=True)
    yield lake.select().map(lambda episode: {"first": episode["actions"][:, 0]}, store=True)
    yield lake.select().freeze("v1")
    yield lake.build_graph()


def test_all_that_a_commit_names_is_on_the_disk_before_it(root, tmp_path, monkeypatch):
    flushed, earlier, fsync, rename, commits = set(), set(), os.fsync, os.replace, []

    def identity(status):
        return status.st_ino, status.st_mtime_ns

    def checked_rename(source, target):
        if Path(target).name == "catalog.yaml":
            published = {path for path in root.glob("lake/**/*Z-*") if path.is_dir()} - earlier
            earlier.update(published)
            needed = [Path(source), *(p for job in published for p in (job.parent, job, *job.rglob("*")))]
            commits.append([path for path in needed if identity(path.stat()) not in flushed])
        rename(source, target)

    monkeypatch.setattr(os, "fsync", lambda file: flushed.add(identity(os.fstat(file))) or fsync(file))
    monkeypatch.setattr(os, "replace", checked_rename)
    for _ in every_kind_of_write(Lake(root, workers=1), tmp_path):
        assert identity(root.stat()) in flushed
    assert commits == [[]] * 6


@pytest.mark.parametrize(("mode", "umask"), [(0o2775, 0o077), (0o2770, 0o022)])
def test_new_files_take_the_permissions_of_the_root(root, tmp_path, mode, umask):
    root.mkdir()
    root.chmod(mode)
    earlier = os.umask(umask)
    try:
        list(every_kind_of_write(Lake(root, workers=1), tmp_path))
    finally:
        os.umask(earlier)
    found = {path: stat.S_IMODE(path.stat().st_mode) for path in root.rglob("*") if path.name != "_lock"}
    assert found == {path: mode if path.is_dir() else mode & 0o666 for path in found}


def test_a_root_takes_nothing_from_the_folder_above_it_nor_from_a_sticky_one(tmp_path):
    earlier = os.umask(0o022)
    try:
        for name, mode in (("open", 0o777), ("sticky", 0o1777)):
            (tmp_path / name).mkdir()
            (tmp_path / name).chmod(mode)
        (Location(tmp_path / "open/root") / "a").write(b"")
        (Location(tmp_path / "sticky") / "a").write(b"")
    finally:
        os.umask(earlier)
    assert [(tmp_path / path).stat().st_mode & 0o777 for path in ("open/root/a", "sticky/a")] == [0o644] * 2


def test_a_second_commit_of_one_job_changes_no_published_file(root, tmp_path):
    lake = Lake(root, workers=1)
    lake.ingest(recording(tmp_path, 1), "a")
    with lake._repository.job() as job:
        rows = pd.DataFrame(job.snapshot("a").revisions, columns=["episode_id", "revision"])
        job.commit(lambda state: job.store_results(state, "a", "computed.x", rows.assign(x=1)))
        published = files(root / "lake/a")
        job.commit(lambda state: job.store_results(state, "a", "computed.x", rows.assign(x=2)))
    assert published.items() < files(root / "lake/a").items()
    assert list(lake.episodes()["x"]) == [2]


def test_the_table_of_all_episodes_is_that_of_each_collection_joined(root, tmp_path):
    lake = Lake(root, workers=1)
    steps = [
        ("a", {"n": 1}),
        ("b", {}),
        ("c", {"n": 0.5}),
        ("b", {"N": 2}),
        ("a", {"n": 3}),
        ("b", {"n": "x"}),
    ]
    for value, (name, attrs) in enumerate([*steps, ("b", None), ("a", {"m": True})]):
        lake.remove(name) if attrs is None else lake.ingest(recording(tmp_path, value, **attrs), name)
        catalog = intake.open_catalog(str(root / "catalog.yaml"))
        expected = concat_tables(catalog[f"{each}.episodes"].read() for each in lake)
        pd.testing.assert_frame_equal(catalog["episodes"].read(), expected, check_like=True)


def test_an_append_reads_no_file_of_another_collection(root, tmp_path, monkeypatch):
    lake = Lake(root, workers=1)
    for value, name in enumerate("abc"):
        lake.ingest(recording(tmp_path, value), name)
    seen, read = [], Location.read
    monkeypatch.setattr(Location, "read", lambda file: seen.append(file.url) or read(file))
    lake.ingest(recording(tmp_path, 9), "b")
    assert [url for url in seen if "/lake/a/" in url or "/lake/c/" in url] == []


@pytest.mark.parametrize("place", ["among ours", "below ours"])
def test_an_entry_typed_into_the_catalog_is_kept(root, tmp_path, place):
    lake = Lake(root, workers=1)
    lake.ingest(recording(tmp_path, 1), "a")
    file = root / "catalog.yaml"
    lines = file.read_text().splitlines(keepends=True)
    ours = next(n for n, line in enumerate(lines) if line.startswith('  "a.episodes": {'))
    at = ours if place == "among ours" else lines.index("data:\n")
    lines.insert(at, lines[ours].replace('"a.episodes":', '"mine":'))
    file.write_text("".join(lines))

    lake.ingest(recording(tmp_path, 2), "a")

    assert len(intake.open_catalog(str(file))["mine"].read()) == 2
    assert sorted(name for name in yaml.safe_load(file.read_text())["entries"] if "/" not in name) == [
        "a",
        "a.direct",
        "a.episodes",
        "episodes",
        "mine",
    ]
