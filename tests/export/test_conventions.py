"""Recordings in which a careless reading gives plausible wrong values."""

import numpy as np
import pytest

from tabero_lake import LakeError
from tests import recorders
from tests.export.reading import read_lerobot, read_rlds
from tests.inside import track


def test_holding_a_wide_object_is_closed_and_one_overshoot_is_still_a_panda(lake_of, tmp_path, out):
    def grasp(number, demo):
        demo.arrays["state/qpos"][:, 7:] = np.array([0.046, 0.04, 0.04, 0.025, 0.025, 0.025, 0.04])[:, None]

    lake = lake_of(eden=recorders.write_eden(tmp_path / "in.hdf5", lengths=[7], edit=grasp))
    (episode,) = read_rlds(lake.export_rlds("eden", out, task="grasp").path)
    assert episode["action"][:, -1].tolist() == [1, 1, 0, 0, 0, 1, 1]


def test_a_libero_command_closes_only_above_a_half(lake_of, tmp_path, out):
    def commands(number, demo):
        demo.arrays["actions"][:, 6] = [0, 1, 0.3, -1]
        del demo.arrays["obs/gripper_states"]

    lake = lake_of(libero=recorders.write_libero(tmp_path / "in", lengths=[4], edit=commands))
    assert lake.build_graph(coarsen=1).nodes.grip.tolist() == [0, 1, 0, 0]
    (episode,) = read_rlds(lake.export_rlds("libero", out, state_encoding="none", align="recorded").path)
    assert episode["action"][:, -1].tolist() == [1, 0, 1, 1]


def test_action_quaternions_of_alternating_sign_leave_the_state_smooth(lake_of, tmp_path, out):
    def alternate(number, demo):
        demo.arrays["actions"][::2, 3:7] *= -1

    lake = lake_of(soft=recorders.write_tabero(tmp_path / "in", lengths=[11], action_width=8, edit=alternate))
    (episode,) = read_lerobot(lake.export_lerobot("soft", out).path)
    assert np.abs(np.diff(episode["observation.state"][:, 3:6], axis=0)).max() < 1


@pytest.mark.parametrize(("form", "kept"), [("axis_angle", []), ("quaternion", ["obs/gripper_width"])])
def test_tabero_without_finger_positions(lake_of, tmp_path, out, form, kept):
    fingers = []

    def remove(number, demo):
        fingers.append(np.abs(demo.arrays.pop("obs/gripper_pos")[:, 0]))
        demo.arrays.pop("obs/gripper_width", None)
        demo.arrays |= dict.fromkeys(kept, 2 * fingers[0])

    lake = lake_of(soft=recorders.write_tabero(tmp_path / "in", lengths=[11], pose_form=form, edit=remove))
    (lerobot,) = read_lerobot(lake.export_lerobot("soft", out / "lerobot").path)
    (rlds,) = read_rlds(lake.export_rlds("soft", out).path)
    np.testing.assert_allclose(lerobot["observation.state"][:, 6], fingers[0], atol=1e-6)
    np.testing.assert_allclose(rlds["observation/state"][:, 7], fingers[0] / 0.04, atol=1e-5)


def test_cameras_take_the_slots_of_their_names_and_none_vanishes_unnoticed(lake_of, tmp_path, out):
    def cameras(number, demo):
        rgba = np.full((7, 16, 16, 4), 200, "uint8")
        demo.arrays |= {"obs/image_front": rgba, "obs/image_primary": rgba, "obs/front_depth": rgba[..., 0]}
        demo.arrays["obs/channels_first"] = np.zeros((7, 3, 16, 16), "float32")

    lake = lake_of(eden=recorders.write_eden(tmp_path / "in.hdf5", lengths=[7], edit=cameras))
    found = track(lake.select("eden")[0]).signals.cameras
    slots = {name: camera.slot for name, camera in found.items()}
    assert slots == {"image_primary": "primary", "image_front": "secondary", "front_depth": "secondary"}
    with pytest.raises(LakeError, match=r"lose obs.channels_first: it is no camera.*channels_first,0\.\.1"):
        lake.export_rlds("eden", out, task="look")
    (episode,) = read_rlds(lake.export_rlds("eden", out, task="look", leave_out="obs.channels_first").path)
    np.testing.assert_allclose(episode["observation/image"], np.full((7, 16, 16, 3), 200), atol=2)


def test_the_jittery_clocks_of_one_ur5e_collection_give_one_rate(lake_of, tmp_path, out):
    for fps in (9.7, 10, 10.3):
        recorders.write_ur5e(tmp_path / "in" / str(fps), fps=fps, lengths=[9])
    assert lake_of(arm=tmp_path / "in").export_lerobot("arm", out).fps == 10


def test_reduced_files_are_still_recognised(lake_of, tmp_path):
    def keep(*paths):
        return lambda number, demo: vars(demo).update(
            arrays={p: demo.arrays[p] for p in paths}, field_attrs={}
        )

    lake = lake_of(
        soft=recorders.write_tabero(
            tmp_path / "a", lengths=[5], edit=keep("actions", "obs/fem_deformation_rms")
        ),
        libero=recorders.write_libero(tmp_path / "b", lengths=[5], edit=keep("actions", "obs/joint_states")),
    )
    assert list(lake.episodes()["source_format"]) == ["tabero", "libero"]
