"""A format 2 lake: reading leaves it be, and its first write upgrades it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeWarning
from tests.ingest.oracle import catalog
from tests.store.small import files
from tests.store.test_upgrade import format_of, killed

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
NAMES = {
    "format_2": ["arm", "v1"],
    "format_2_views": ["arm", "grasps", "slow", "trimmed", "whole"],
    "format_2_runs": ["arm", "early"],
}


@pytest.fixture(params=NAMES)
def frozen(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def root(frozen, tmp_path):
    return shutil.copytree(frozen, tmp_path / "root")


def everything(root, names):
    lake, found = Lake(root, workers=1), {}
    for name in names:
        arrays = [{key: np.asarray(each[key]).tolist() for key in each.names} for each in lake.select(name)]
        found[name] = repr(
            (
                lake.episodes(name).drop(columns=["seen", "label_changes"], errors="ignore").to_dict("list"),
                arrays,
            )
        )
    return found


def test_a_label_upgrades_it_without_writing_an_array_and_the_catalog_is_complete(root, frozen):
    earlier, names = files(root), NAMES[frozen.name]
    lake, before = Lake(root, workers=1), everything(root, names)
    assert lake.verify().ok and files(root) == earlier

    with pytest.warns(LakeWarning, match="upgraded from format 2 to 3"):
        lake.annotate("arm", seen=True)

    now = files(root)
    shards = [
        {path: data for path, data in each.items() if path.startswith("lake/arm") and ".zarr/" in path}
        for each in (earlier, now)
    ]
    assert (format_of(root), shards[0]) == (3, shards[1])
    lake.gc(older_than=0)
    assert (everything(root, names), lake.verify().problems) == (before, ())
    for name in names:
        pd.testing.assert_frame_equal(catalog(lake)[f"{name}.episodes"].read(), lake.episodes(name))
        actions = np.concatenate([episode["actions"] for episode in lake.select(name)])
        np.testing.assert_array_equal(catalog(lake)[name].read()["actions"], actions)
    for shard in list(root.glob("lake/arm/*/data.zarr/actions/c*")):
        shutil.rmtree(shard) if shard.is_dir() else shard.unlink()
    with pytest.raises(Exception, match=r"actions/c"):
        catalog(lake)["arm"].read()["actions"].load()


@pytest.mark.parametrize("frozen", [Path(__file__).with_name("format_2_runs")])
def test_its_graph_and_its_rollouts_outlast_the_upgrade(root):
    lake = Lake(root, workers=1)

    def known():
        edges = catalog(lake)["graph.edges"].read()
        for table in (lake.episodes("touch"), catalog(lake)["touch.rollouts"].read()):
            assert table[["success", "d_peak"]].to_numpy().tolist() == [[True, 0.5], [False, 1.5]]
        return repr((lake.graph().summary, {key: edges[key].values.tolist() for key in edges}))

    before = known()
    lake.annotate("arm", seen=True)
    lake.gc(older_than=0)
    assert known() == before and lake.graph().summary["edges"] == 72


@pytest.mark.parametrize("frozen", [Path(__file__).with_name("format_2")])
def test_an_older_set_that_is_copied_does_not_bring_back_a_dropped_episode(root, tmp_path):
    lake, other = Lake(root, workers=1), Lake(tmp_path / "other", workers=1)
    for name in ("arm", "v1"):
        lake.copy(name, other.root)
    assert other.episodes("arm")["num_frames"].tolist() == [2, 4, 5]
    assert other.episodes("v1")["num_frames"].tolist() == [2, 3, 4]


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [Path(__file__).with_name("format_2")])
def test_a_kill_at_any_step_leaves_one_format_or_the_other(root, frozen):
    before, formats = everything(root, ["arm", "v1"]), []
    for lake in killed(frozen, root, "annotate", "arm", "--set", "seen=true"):
        formats.append(format_of(root))
        assert ("seen" in lake.episodes("arm")) == (formats[-1] == 3)
        assert catalog(lake)["arm"].read()["actions"][:2, 0].values.tolist() == [0, 2]
        lake.gc(older_than=0)
        assert (everything(root, ["arm", "v1"]), lake.verify().problems) == (before, ())
    assert (formats[0], formats[-1]) == (2, 3)


@pytest.mark.slow
def test_it_upgrades_on_s3_too(frozen, root, s3, s3_root):
    s3.pipe({f"{s3_root}/{path}": data for path, data in files(root).items()})
    lake, names = Lake(s3_root, workers=1), NAMES[frozen.name]
    lake.annotate("arm", seen=True)
    lake.gc(older_than=0)
    assert (everything(s3_root, names), lake.verify().problems) == (everything(root, names), ())
    for name in names:
        actions = np.concatenate([episode["actions"] for episode in lake.select(name)])
        np.testing.assert_array_equal(catalog(lake)[name].read()["actions"], actions)
