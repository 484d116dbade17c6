"""The same demo with tiny noise, in another type or with its ends cut is a duplicate, and no other is."""

import numpy as np
import pytest

from tabero_lake import Lake
from tabero_lake.audit import near
from tests.recorders import read_demos, write_generic

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
VARIANTS = {
    "noise": lambda a: a + np.random.default_rng(0).normal(0, 1e-4, a.shape),
    "type": lambda a: a.astype(np.float16),
    "trimmed": lambda a: a[17:-30],
    "all": lambda a: (a + np.random.default_rng(0).normal(0, 1e-4, a.shape))[40:].astype(np.float32),
}


def walk(seed, frames=150):
    moves = np.random.default_rng(seed).normal(0, 0.02, (frames, 3)).cumsum(axis=0)
    return np.column_stack([moves, np.where(np.arange(frames) % 100 < 50, 1, -1)])


def ingested(folder, name, motions):
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_generic(folder / f"{name}.hdf5", [{"actions": each} for each in motions]), name)
    return lake


def duplicates(lake):
    table = lake.episodes().dropna(subset="duplicate_of")
    return {f"{row.collection}/{row.episode_index}": row.duplicate_of for row in table.itertuples()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_in_another_collection_is_found_while_its_original_is_there(tmp_path, monkeypatch, variant):
    monkeypatch.setattr(near, "_FRAMES_PER_TASK", 300)
    ingested(tmp_path, "a", map(walk, range(5))).audit()
    lake = ingested(tmp_path, "b", [walk(9), VARIANTS[variant](walk(3))])
    (finding,) = lake.audit("b").findings
    assert (finding.check, finding.episode_index) == ("duplicate", 1)
    assert "nearly equals" in finding.message and "a episode 3 (a.hdf5, demo_3)" in finding.message
    lake.drop(lake.select("a", where="episode_index = 0"))
    assert duplicates(lake) == {"b/1": "a/2"}
    lake.remove("a")
    assert duplicates(lake) == {}


def test_the_whole_stays_clean_though_it_comes_later(tmp_path):
    ingested(tmp_path, "a", [walk(0)[20:90], walk(0)[60:]]).audit()
    lake = ingested(tmp_path, "b", [walk(0), walk(0)])
    lake.audit("b")
    assert duplicates(lake) == {"a/0": "b/0", "a/1": "b/0", "b/1": "b/0"}


def test_demos_that_share_a_start_a_gripper_or_a_rest_are_distinct(tmp_path):
    forked, burst, rest = walk(0), walk(0), np.zeros((150, 4))
    forked[130:] = walk(1)[130:]
    burst[70:73] += 0.3
    tiny = [walk(seed) * [1e-3, 1e-3, 1e-3, 1] for seed in (2, 3)]
    lake = ingested(tmp_path, "a", [walk(0), forked, burst, *tiny, rest, rest[:100]])
    lake.audit()
    assert duplicates(lake) == {}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_of_real_demos_are_found(real_data, tmp_path, variant):
    demos = read_demos(real_data / "isaaclab/stack_teleop.hdf5").values()
    motions = [demo.arrays["actions"] for demo in demos]
    ingested(tmp_path, "a", motions)
    lake = ingested(tmp_path, "b", map(VARIANTS[variant], motions))
    lake.audit()
    assert duplicates(lake) == {f"b/{n}": f"a/{n}" for n in range(10)}


def test_real_push_t_demos_are_distinct(tmp_path, datasets):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(f"{datasets}/zarr/pusht.zarr", "pusht")
    lake.audit()
    assert duplicates(lake) == {}
