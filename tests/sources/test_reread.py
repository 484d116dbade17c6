"""Corrected rules reach a lake that the first release wrote, whose recording is gone.

`format_1` holds three audited demos of nine steps, whose gripper closes for the middle three: one that was read
rightly, one whose obs/actions is a step late, and one whose action is relative.
"""

import shutil
from pathlib import Path

import pytest

from tabero_lake import Lake
from tabero_lake.api.selection import tracks_of

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


@pytest.mark.parametrize("upgraded", [False, True])
def test_misread_episodes_are_corrected_and_only_their_results_are_stale(tmp_path, upgraded):
    root = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "root")
    if upgraded:
        Lake(root, workers=1).annotate(Lake(root).select("rec"), seen=True)

    selection = Lake(root, workers=1).select("rec")

    assert tracks_of(selection).snapshots["rec"].is_outdated != upgraded
    assert selection.episodes()["audit_errors"].isna().tolist() == [False, True, True]
    assert [each.row["action_kind"] for each in selection] == ["absolute_pose", "absolute_pose", "unknown"]
    assert selection[1].describe("obs.actions").meaning.description.startswith("Previous action")
    for episode in selection:
        assert episode["signal.gripper_command"].tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 1]
        assert episode.row["language"] == "turn on the stove"
