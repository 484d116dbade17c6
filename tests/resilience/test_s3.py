"""Every command against a real S3 server."""

import multiprocessing
import os
import subprocess
import sys

import intake
import numpy as np
import pytest

from tabero_lake import Lake, LakeError
from tabero_lake.runtime.location import S3Location
from tests.recorders import frame_number, read_demos, write_generic, write_tabero
from tests.resilience.scenarios import seen
from tests.resilience.servers import ACCESS_KEY, LOOPBACK, SECRET_KEY, free_ports

pytestmark = pytest.mark.slow


def test_every_command_gives_what_it_gives_on_disk(s3, s3_root, cli, tmp_path):
    write_tabero(tmp_path / "first", videos=True)
    write_tabero(tmp_path / "second", task=1, seed=1, videos=True)
    printed = ""
    for root, out in ((s3_root, tmp_path / "from-s3"), (tmp_path / "disk", tmp_path / "from-disk")):
        for command in (
            ["run", tmp_path / "first", "--name", "soft", "--exports", out / "run"],
            ["ingest", tmp_path / "second", "--name", "soft", "--workers", 2],
            ["signals", "soft", "--set", "reward=obs.gripper_width"],
            ["safety", "--thresholds", "softvtbench-v1"],
            ["calibrate", "--percentile", 50, "--out", out / "tau.json"],
            ["audit"],
            ["graph", "--out", out / "graph"],
            ["export", "lerobot", "soft", "--out", out / "lerobot", "--where", "safe"],
            ["export", "rlds", "soft", "--out", out / "rlds"],
            ["report", "--out", out / "report.html"],
            ["show", "soft", 1, "--out", out / "episode.png"],
            ["ingest", write_generic(tmp_path / "other.hdf5")],
            ["rm", "other", "--yes"],
            ["gc"],
            ["rebuild-catalog"],
            ["ls"],
            ["ls", "soft"],
            ["episodes", "--where", "safe"],
            ["verify", "--sources"],
        ):
            ran = cli(*command, "--root", root)
            assert ran.exit_code == 0, (command, ran.stdout, ran.stderr)
            printed += ran.stdout + ran.stderr

    assert seen(s3_root) == seen(tmp_path / "disk")
    exported = [file for file in (tmp_path / "from-s3").rglob("*") if file.is_file()]
    for file in (file for file in exported if file.suffix in (".parquet", ".mp4") or "tfrecord" in file.name):
        assert (
            file.read_bytes()
            == (tmp_path / "from-disk" / file.relative_to(tmp_path / "from-s3")).read_bytes()
        )
    # A disk also has links to unchanged shards, and the metadata that makes their folder a store.
    on_disk = (file for file in (tmp_path / "disk").rglob("*") if file.name not in ("_lock", "zarr.json"))
    stored = [key for key in s3.find(s3_root) if not key.endswith("/zarr.json")]
    assert len(stored) == len({file.stat().st_ino for file in on_disk if file.is_file()})
    everything = b"".join(
        [printed.encode(), *s3.cat(s3.find(s3_root)).values(), *(file.read_bytes() for file in exported)]
    )
    assert SECRET_KEY.encode() not in everything
    assert ACCESS_KEY.encode() not in everything


def _fetch(windows, results):
    results.put(windows[[0, -1]])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_windows_in_a_forked_worker_and_lazy_reads(s3_root, tmp_path):
    file = write_tabero(tmp_path / "in", videos=True)
    lake = Lake(s3_root, workers=1)
    lake.ingest(file, "soft")
    actions = np.concatenate([demo.arrays["actions"] for demo in read_demos(file).values()])
    np.testing.assert_array_equal(
        intake.open_catalog(f"{s3_root}/catalog.yaml")["soft"].read()["actions"][3:9], actions[3:9]
    )
    np.testing.assert_array_equal(lake["soft"].dataset()["actions"], actions)

    windows = lake["soft"].windows(["actions", "video.agentview_rgb"], 4)
    np.testing.assert_array_equal(windows[0]["actions"], actions[:4])
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=_fetch, args=(windows, results), daemon=True)
    worker.start()
    batch = results.get(timeout=60)
    worker.join()
    np.testing.assert_array_equal(batch["actions"], [actions[:4], actions[-4:]])
    assert [frame_number(frame) for frame in batch["video.agentview_rgb"][1]] == [7, 8, 9, 10]


def test_an_append_copies_on_the_server_and_a_missing_shard_raises(s3, s3_root, tmp_path, monkeypatch):
    lake = Lake(s3_root, workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5", [{"actions": np.arange(1, 9000)}]), "long")
    written, write = [], S3Location.write
    monkeypatch.setattr(S3Location, "write", lambda file, data: written.append(file.url) or write(file, data))
    lake.ingest(write_generic(tmp_path / "b.hdf5", [{"actions": np.arange(9000, 9010)}]), "long")
    assert [url.rsplit("/", 1)[1] for url in written if "/actions/c" in url] == ["c.1"]
    np.testing.assert_array_equal(lake["long"].dataset()["actions"], np.arange(1, 9010))

    s3.rm(s3.glob(f"{s3_root}/lake/long/*/data.zarr/actions/c.0"))
    assert [(problem.message, problem.episodes) for problem in lake.verify().problems] == [
        ("is missing", (0,))
    ]
    with pytest.raises(LakeError, match="is missing"):
        lake["long"].dataset()["actions"].load()


@pytest.mark.parametrize("fault", ["secret", "endpoint"])
def test_a_wrong_key_or_a_dead_server_gives_a_message(s3_root, tmp_path, fault):
    wrong = {
        "secret": {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"},
        "endpoint": {"AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{free_ports(1)[0]}", "AWS_MAX_ATTEMPTS": "1"},
    }[fault]
    command = [sys.executable, "-m", "tabero_lake", "ls", "--root", s3_root]
    ran = subprocess.run(command, env=os.environ | wrong, capture_output=True, text=True)
    assert (ran.returncode, s3_root in ran.stderr) == (1, True), ran.stderr
    assert not any(text in ran.stderr for text in ("Traceback", "a-wrong-secret", SECRET_KEY))
