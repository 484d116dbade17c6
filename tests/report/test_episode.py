import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.quiver import Quiver
from PIL import Image

from tabero_lake import Lake, LakeError
from tests.recorders import frame_number, read_demos, write_generic, write_libero, write_tabero


def curves(figure):
    """{panel title: {label: values}}"""
    return {
        axis.get_title("left"): {line.get_label(): line.get_ydata() for line in axis.lines}
        for axis in figure.axes
        if axis.lines
    }


def strip(figure):
    """{title: the number that the picture under it shows}"""
    pictures = [axis for axis in figure.axes if axis.images and axis.get_title()]
    return {axis.get_title(): frame_number(np.asarray(axis.images[0].get_array())) for axis in pictures}


def lake_of(tmp_path, source):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(source, name="demos")
    return lake


def test_the_picture_holds_the_episodes_own_data(judged):
    row = judged.episodes(where="collection = 'soft' and episode_index = 1").iloc[0]
    arrays, peak = read_demos(row["source_file"])["demo_1"].arrays, row["peak_frame"]
    figure = judged.show("soft", 1)

    shown = strip(figure)
    assert len(shown) == 7 and shown[f"frame {peak} (peak)"] == peak
    assert all(title.split()[1] == str(number) for title, number in shown.items())
    deformation, force, gripper = curves(figure).values()
    np.testing.assert_allclose(deformation["RMS"], arrays["obs/fem_deformation_rms"], atol=1e-3)
    assert list(deformation["threshold 0.8"]) == [0.8, 0.8]
    np.testing.assert_allclose(
        force["squeeze"], 2 * np.abs(arrays["obs/gripper_net_force"][:, 0, :, 2]).min(1)
    )
    np.testing.assert_allclose(gripper["opening"], arrays["obs/gripper_width"] / 0.08)
    for arrows, (rest, now) in zip(
        figure.findobj(Quiver), arrays["obs/gripper_marker_motion"][peak], strict=True
    ):
        np.testing.assert_allclose(np.column_stack([arrows.U, arrows.V]), now - rest, atol=1e-5)


def test_the_command_writes_a_png_whatever_the_instruction_says(judged, cli, tmp_path):
    result = cli("show", "soft", "3", "--root", judged.root, "--out", tmp_path / "episode.png")
    assert (result.exit_code, result.stderr) == (0, "")
    assert Image.open(tmp_path / "episode.png").width > 1000
    assert mpl.rcParams["text.parse_math"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["soft", "4", "--out", "e.png"], 1, "its episodes are 0 to 3"),
        (["sofa", "0", "--out", "e.png"], 1, "'soft'"),
        (["soft", "0", "--out", "e.gif"], 2, ".png"),
    ],
)
def test_wrong_arguments_name_the_cause(judged, cli, arguments, status, cause):
    result = cli("show", *arguments, "--root", judged.root)
    assert result.exit_code == status and cause in result.stderr


@pytest.mark.filterwarnings("error")
def test_the_two_threshold_rule_is_drawn_and_faulty_values_do_not_stop_it(tmp_path):
    def spoil(number, demo):
        for name in ("obs/fem_deformation_max", "obs/gripper_marker_motion", "obs/gripper_net_force"):
            demo.arrays[name][2] = np.nan

    lake = lake_of(tmp_path, write_tabero(tmp_path / "in", lengths=[5], edit=spoil))
    lake.safety(threshold_max=3, threshold_rms=2)
    figure = lake.show("demos", 0)
    assert {"max", "rms", "threshold 3", "threshold 2"} <= set(curves(figure)["Deformation (as stored)"])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_source_without_touch_shows_upright_cameras_and_motion(tmp_path):
    figure = lake_of(tmp_path, write_libero(tmp_path / "in", lengths=[3])).show("demos", 0)
    assert strip(figure) == {"frame 0": 0, "frame 1": 1, "frame 2": 2}
    assert list(curves(figure)) == ["Gripper (1 is open)", "End effector (m)", "Joints (rad)"]


def test_an_unknown_source_shows_its_numbers(tmp_path):
    demos = [{"wheel": np.arange(5.0)}, {"note": np.array(["a", "b"])}]
    lake = lake_of(tmp_path, write_generic(tmp_path / "other.hdf5", demos))
    assert curves(lake.show("demos", 0))["wheel"]["0"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(LakeError, match="no camera and no numeric series"):
        lake.show("demos", 1)
