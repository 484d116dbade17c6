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
        for name in ("signal.ee_position", "signal.gripper_command"):
            np.testing.assert_allclose(back[name], original[name][: len(back[name])], atol=1e-6)
        assert len(track(back).signals.cameras) == 2
