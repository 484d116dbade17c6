"""Our own exports come back with their conventions known."""

import numpy as np
import pytest

from tests.inside import track
from tests.recorders import write_libero


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize("form", ["lerobot", "rlds"])
def test_an_export_is_ingested_with_its_signals_and_rate(lake, folder, tmp_path, form):
    lake.ingest(write_libero(folder, lengths=(9, 6)), "rec")
    getattr(lake, f"export_{form}")("rec", tmp_path / "out")

    lake.ingest(tmp_path / "out", "back")

    for original, back in zip(lake.select("rec"), lake.select("back"), strict=True):
        for column in ("fps", "language", "success"):
            assert back.row[column] == original.row[column]
        assert back.row["observation_timing"] == "before_action"
        for name, rows in {"signal.ee_position": slice(-1), "signal.gripper_command": slice(1, None)}.items():
            np.testing.assert_allclose(back[name], original[name][rows], atol=1e-6)
        assert len(track(back).signals.cameras) == 2
