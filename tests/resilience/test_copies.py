"""drop and copy between a disk and S3."""

import numpy as np
import pytest

from tabero_lake import Lake
from tests.ingest.oracle import doubled
from tests.recorders import write_tabero


@pytest.mark.slow
def test_a_copy_goes_to_s3_and_its_labels_come_back(s3_root, tmp_path):
    lake, remote = Lake(tmp_path / "root", workers=1), Lake(s3_root, workers=1)
    for task in (0, 1):
        recording = write_tabero(
            tmp_path / "in", task=task, seed=task, asset=f"cake{task}", videos=["agentview_rgb"]
        )
        lake.ingest(recording, "soft")
        lake.select("soft").map(doubled, store=True)
        assert lake.copy("soft", s3_root).added == 2
    remote.annotate("soft", where="episode_index = 3", note="from afar")
    remote.drop("soft", where="episode_index = 0")
    remote.gc(older_than=0)

    assert remote.copy("soft", lake.root).unchanged == 3

    assert remote.verify(sources=True).problems == ()
    assert lake.episodes(where="note = 'from afar'")["episode_index"].tolist() == [3]
    for ours, theirs in zip(lake.select("soft")[1:], remote.select("soft"), strict=True):
        for name in ("actions", "derived.twice", "video.agentview_rgb"):
            np.testing.assert_array_equal(ours[name], theirs[name])
