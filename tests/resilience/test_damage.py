"""Stored files that are deleted or corrupted."""

import shutil

import intake
import numpy as np
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.recorders import write_generic, write_tabero


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    lake = Lake(folder / "root", workers=1)
    # The second shard holds frames 8,192 to 16,383: part of episode 1, episode 2, and part of episode 3.
    demos = [{"actions": np.arange(1.0, frames + 1)[:, None]} for frames in (5000, 5000, 2000, 5000, 100)]
    lake.ingest(write_generic(folder / "long.hdf5", demos), "long")
    lake.ingest(write_tabero(folder / "soft", videos=["agentview_rgb"]), "soft")
    lake.safety("soft")
    lake.build_graph("soft")
    lake.gc(older_than=0)
    return folder / "root"


@pytest.fixture
def root(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "root")


def damage(root, pattern, how):
    (file,) = root.glob(f"lake/{pattern}")
    data = bytearray(file.read_bytes())
    data[len(data) * 2 // 3] ^= 0x81
    file.unlink() if how == "missing" else file.write_bytes(data)
    return file


@pytest.mark.parametrize("how", ["missing", "corrupt"])
def test_a_damaged_shard_is_named_with_its_episodes_and_reads_raise(root, cli, how):
    file = damage(root, "long/*/data.zarr/actions/c.1.0", how)

    ran = cli("verify", "--root", root)

    assert (ran.exit_code, f"{file} is {how} (episodes 1-3)" in ran.stdout) == (1, True)
    long = Lake(root)["long"]
    for read in (
        long.dataset().load,
        lambda: [long.episode(n).load() for n in (1, 2, 3)],
        lambda: long.windows("actions", 100)[::50],
    ):
        with pytest.raises(LakeError, match=f"is {how}"):
            read()
    assert long.episode(4)["actions"].values[-1] == 100


def test_stock_readers_notice_a_corrupt_or_missing_shard(root):
    def read():
        return intake.open_catalog(str(root / "catalog.yaml"))["long"].read()["actions"].values

    damage(root, "long/*/data.zarr/actions/c.1.0", "corrupt")
    with pytest.raises(ValueError, match="checksum"):
        read()
    damage(root, "long/*/data.zarr/actions/c.1.0", "missing")
    with pytest.raises(RuntimeError, match=r"actions/c\.1\.0"):
        read()


@pytest.mark.parametrize("how", ["missing", "corrupt"])
@pytest.mark.parametrize(
    "pattern",
    [
        "soft/*/manifest.json",
        "soft/*/records.json.gz",
        "soft/*/episodes.parquet",
        "soft/*/safety.parquet",
        "soft/*/attrs/*",
        "soft/*/videos/1/*",
        "soft/*/data.zarr/zarr.json",
        "soft/*/data.zarr.refs.json.gz",
        "soft/*/shown.episodes.parquet",
        "_graphs/graph/*/edges.zarr/src/c.0",
    ],
)
def test_verify_names_any_other_damaged_file(root, cli, pattern, how):
    file = damage(root, pattern, how)
    ran = cli("verify", "--sources", "--root", root, "--workers", 1)
    assert (ran.exit_code, str(file) in ran.stdout) == (1, True)


def test_a_corrupt_video_raises_instead_of_decoding_to_wrong_pixels(root):
    damage(root, "soft/*/videos/1/*", "corrupt")
    with pytest.raises(LakeError, match="is corrupt"):
        Lake(root)["soft"].episode(1)["video.agentview_rgb"][0].load()


def test_a_damaged_collection_can_be_removed_and_does_not_block_the_others(root, tmp_path):
    damage(root, "soft/*/records.json.gz", "missing")
    lake = Lake(root, workers=1)
    lake.ingest(write_generic(tmp_path / "more.hdf5"), "more")
    with pytest.warns(LakeWarning, match="nothing of collection 'soft' is freed"):
        lake.gc(older_than=0)
    assert len(list(root.glob("lake/soft/*/videos/*/*"))) == 2
    lake.remove("soft")
    assert (list(lake), lake.verify("long").problems) == (["long", "more"], ())


def test_altered_metadata_that_still_parses_is_noticed(root):
    (path,), old, new = root.glob("lake/long/*/manifest.json"), '"frame"', '"stream"'
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(LakeError, match="does not match its checksum"):
        Lake(root)["long"].episode(1)


def test_lost_results_can_be_computed_again_and_a_lost_table_blocks_no_other_collection(root, tmp_path):
    lake = Lake(root, workers=1)
    damage(root, "soft/*/safety.parquet", "missing")
    with pytest.warns(LakeWarning, match="results count as missing"):
        assert lake.safety("soft", threshold_max=99, threshold_rms=99).safe == 2
    damage(root, "long/*/episodes.parquet", "missing")
    lake.ingest(write_generic(tmp_path / "more.hdf5"), "more")
    lake.remove("long")
    assert lake.verify().problems == ()
