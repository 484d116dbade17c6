"""An interface cannot differ from training without saying so."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import tabero_lake
from tabero_lake import LakeError, load_interface, seconds
from tests.robot.replay import assert_observed, steps_of
from tests.robot.test_replay import corrected, squeezing

ACTION, STATE, CAMERA = "signal.action", "signal.state", "signal.camera.agentview_rgb"


@tabero_lake.recipe(force=("signal.squeeze", [0, 1]))
def coming(force):
    return force[:, 1]


@pytest.mark.parametrize(
    ("offsets", "outputs", "message"),
    [
        ({STATE: [0, 1]}, None, "signal.state looks 1 frames ahead"),
        ({"coming": 0}, None, "coming looks 1 frames ahead"),
        ({"signal.squeeze": seconds(0.1)}, None, "looks 0.1 s ahead"),
        ({"actions": range(4)}, None, "actions is made of actions.*outputs="),
        *(({ACTION: odd}, None, "a command for each step") for odd in (range(1, 4), [0, 2], [1, 0])),
        ({"coming": 0}, "coming", "cannot be turned back.*the recipe coming.*as_recorded=False"),
        ({"signal.action_delta_achieved": 0}, None, "cannot be turned back"),
        ({"signal.action_delta": 0}, None, r"says nothing of the command actions\[6:13\]"),
        ({ACTION: 0, "actions": [0, 1]}, [ACTION, "actions"], "the same offsets"),
        ({ACTION: 0}, "signal.actions", "did you mean"),
    ],
)
def test_what_a_robot_cannot_do_is_refused_when_it_is_made(soft, offsets, outputs, message):
    samples = soft.select("soft").with_names({"coming": coming}).samples(offsets)
    with pytest.raises(LakeError, match=message):
        samples.interface(outputs)


def test_an_output_without_an_inverse_can_keep_its_own_form(soft):
    samples = soft.select("soft").samples(
        {"signal.action_delta": range(3)}, normalize={"signal.action_delta": "min_max"}
    )
    found = samples.interface(as_recorded=False).act(samples[2]["signal.action_delta"])
    np.testing.assert_allclose(
        found["signal.action_delta"], soft.select("soft")[0]["signal.action_delta"][2:5], atol=1e-6
    )


def test_a_late_sensor_and_a_lower_rate(tmp_path):
    selection, _ = corrected(tmp_path, {"wrench": "f:lag=2", "bias": "f:tare=4"})
    with pytest.raises(LakeError, match="looks 2 frames ahead in f"):
        selection.samples({"signal.wrench": 0}).interface()
    with pytest.raises(LakeError, match="counts recorded frames"):
        selection.resample(5).samples({"signal.bias": 0}).interface()


def test_a_state_that_follows_the_action_across_half_a_turn(motions, tmp_path):
    with pytest.raises(LakeError, match=r"signal.state looks ahead.*state_pos_6d"):
        motions.select("tabero").samples({STATE: 0}).interface()
    notes = motions.export_lerobot("tabero", tmp_path / "out").notes
    assert any("does not give observation.state" in note for note in notes)


def test_two_recorders_need_a_choice(motions):
    samples = motions.select(["isaac_lab_3", "libero"]).samples({"signal.state_pos_6d": 0})
    with pytest.raises(LakeError, match="like=EPISODE"):
        samples.interface()
    assert "obs.ee_ori" in samples.interface(like=samples.episode(-1)).inputs


@pytest.fixture(scope="module")
def samples(soft):
    offsets = {STATE: [-1, 0], CAMERA: 0, "squeezing": 0, ACTION: range(4)}
    selection = soft.select("soft", where="task_id = 0").with_names(
        {"squeezing": squeezing, "unused": coming}
    )
    return selection.samples(offsets, normalize={ACTION: "mean_std"}, relative=True)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("obs.eef_pose", None, "lacks obs.eef_pose"),
        ("obs.eef_pose", lambda row: row[:5], r"obs.eef_pose must have the shape \(7,\); found \(5,\)"),
        ("obs.eef_pose", lambda row: row[None], "must have the shape"),
        (
            "obs.eef_pose",
            lambda row: row * [1, 1, np.nan, 1, 1, 1, 1],
            r"obs.eef_pose is not finite at \[2\]",
        ),
        ("obs.eef_pose", lambda row: row.astype(str), "must hold numbers"),
        ("video.agentview_rgb", lambda picture: picture / 255, "recorded as uint8"),
        ("video.agentview_rgb", lambda picture: picture.transpose(2, 0, 1), "must have the shape"),
    ],
)
def test_a_bad_step_is_refused_by_name_and_forgotten(samples, name, spoil, message):
    robot = samples.interface()
    first, second, *_ = steps_of(robot, samples.episode(0))
    robot.observe(first)
    first["obs.eef_pose"][:] = 0  # as a driver does that reuses its buffer
    bad = {key: row for key, row in second.items() if key != name} | (
        {name: spoil(second[name])} if spoil else {}
    )
    with pytest.raises(LakeError, match=message):
        robot.observe(bad)
    with pytest.raises(LakeError, match="`observe` must give an observation first"):
        robot.act(samples[1][ACTION])
    assert_observed(robot.observe(second), samples[1])


def test_a_bad_output_is_refused(samples):
    robot, chunk = samples.interface(), samples[0][ACTION]
    step = steps_of(robot, samples.episode(0))[0]
    robot.observe(step)
    for bad, message in (
        (chunk[None], "the shape"),
        (chunk[:, :7], "the shape"),
        (chunk * np.inf, "not finite"),
    ):
        with pytest.raises(LakeError, match=f"signal.action .*{message}"):
            robot.act(bad)
    whole = robot.act(chunk)
    for played in range(1, 4):
        robot.observe(step)
        np.testing.assert_array_equal(robot.act(), whole[played:])
    robot.observe(step)
    with pytest.raises(LakeError, match="used up"):
        robot.act()


def defined(body, **constants):
    space = {"tabero_lake": tabero_lake, **constants}
    exec(f"@tabero_lake.recipe(force=('signal.squeeze', [-2, 0]))\ndef squeezing(force):\n    {body}", space)
    return space["squeezing"]


def test_a_recipe_must_be_the_one_that_was_trained_with(samples, soft, tmp_path):
    samples.interface().save(file := tmp_path / "policy.json")
    assert load_interface(file, [coming, defined("return force[:, 1] - force[:, 0]")]).outputs == [ACTION]
    with pytest.raises(LakeError, match=r"pass recipes=\[squeezing\]"):
        load_interface(file)
    with pytest.raises(LakeError, match="squeezing is another version"):
        load_interface(file, [defined("return force[:, 1] + force[:, 0]")])
    limited = defined("return force[:, 1].clip(0, MOST)", MOST=1000)
    soft.select("soft").with_names({"x": limited}).samples({"x": 0}).interface().save(file)
    with pytest.raises(LakeError, match="squeezing is another version"):
        load_interface(file, [defined("return force[:, 1].clip(0, MOST)", MOST=2000)])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file["observations"][STATE].update(offsets=[-5, 0]), "was changed after it was saved"),
        (lambda file: file.update(rate=10), "was changed after it was saved"),
        (lambda file: file.update(version=2), "install that here"),
        (lambda file: file.clear(), "not a whole interface"),
    ],
)
def test_a_changed_file_is_refused(samples, tmp_path, edit, message):
    samples.interface().save(file := tmp_path / "policy.json")
    edit(document := json.loads(file.read_text()))
    file.write_text(json.dumps(document))
    with pytest.raises(LakeError, match=message):
        load_interface(file, [squeezing])


def test_a_version_that_computes_other_numbers_is_refused(samples, tmp_path, monkeypatch):
    samples.interface().save(tmp_path / "policy.json")
    monkeypatch.setattr("tabero_lake.physics.tactile.squeeze", lambda force: force[:, 0, 2])
    with pytest.raises(LakeError, match="comes out differently here"):
        load_interface(tmp_path / "policy.json", [squeezing])


@pytest.mark.parametrize("holder", [SimpleNamespace, lambda most: type("Settings", (), {"most": most})])
def test_a_constant_behind_an_attribute_belongs_to_the_version(soft, tmp_path, holder):
    first, same, other = (
        defined("return np.minimum(force, cfg.most)", np=np, cfg=holder(most=n)) for n in (90, 90, 99)
    )
    soft.select("soft").with_names({"x": first}).samples({"x": 0}).interface().save(tmp_path / "policy.json")
    assert load_interface(tmp_path / "policy.json", [same]).inputs
    with pytest.raises(LakeError, match="another version"):
        load_interface(tmp_path / "policy.json", [other])


def test_missed_steps_hold_the_last_values_and_move_the_chunk_on(samples):
    robot = samples.interface()
    steps = steps_of(robot, samples.episode(0))
    robot.observe(steps[0], 100)
    whole = robot.act(samples[0][ACTION])
    history = robot.observe(steps[3], 100.16)[STATE]
    np.testing.assert_allclose(history, [samples[0][STATE][1], samples[3][STATE][1]])
    np.testing.assert_array_equal(robot.act(), whole[3:])
    with pytest.raises(LakeError, match="lacks"):
        robot.observe({}, 100.2)
    robot.observe(steps[5], 100.25)
    with pytest.raises(LakeError, match="needs the policy's output"):
        robot.act()


def test_bytes_are_no_picture_for_a_camera_of_fractions(tmp_path):
    pictures = np.random.default_rng(0).random((5, 8, 8, 3), "f4")
    lake = tabero_lake.Lake(tmp_path, workers=1)
    lake.ingest(
        [{"actions": np.ones((5, 2)), "f": pictures}], "c", fps=10, signals={"camera.f": "f:upright,0..1"}
    )
    robot = lake.select("c").samples({"signal.camera.f": 0}).interface()
    for slip in ((pictures[0] * 255).astype("u1"), pictures[0] * 255):
        with pytest.raises(LakeError, match="another unit"):
            robot.observe({"f": slip})


def test_it_tells_where_it_came_from_and_pickles(soft):
    frozen = soft.select("soft").freeze("for_the_robot")
    robot = pickle.loads(pickle.dumps(frozen.samples({STATE: 0, ACTION: 0}).interface()))
    assert list(robot.origin["sets"]) == ["for_the_robot"]
    assert "task" not in robot.observe(step := steps_of(robot, frozen[0])[0])
    robot.reset("lift it")
    assert robot.observe(step)["task"] == "lift it"
    assert robot.act(np.zeros(13)).shape == (13,)


def test_statistics_are_plain_json_and_know_their_chunks_and_units(samples, soft):
    saved = json.loads(json.dumps(samples.statistics))
    options = {"normalize": {ACTION: "mean_std"}, "relative": True, "statistics": saved}
    again = soft.select("soft").samples({ACTION: range(4)}, **options)
    np.testing.assert_array_equal(again[0][ACTION], samples[0][ACTION])
    with pytest.raises(LakeError, match="at the offsets 0 to 3"):
        soft.select("soft").samples({ACTION: range(8)}, **options)
    in_units = [
        soft.select("soft").with_names({"x": f"obs.eef_pose[:3]:{text}"})
        for text in ("unit=m", "scale=1000,unit=mm")
    ]
    for statistics in (in_units[0].samples({"x": 0}).statistics, in_units[0].statistics("x")):
        with pytest.raises(LakeError, match="are in m, but these values in mm"):
            in_units[1].samples({"x": 0}, normalize={"x": "min_max"}, statistics=statistics)
