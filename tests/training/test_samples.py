import pickle

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from tabero_lake import Lake, LakeError, LakeWarning, mix
from tabero_lake.episodes import reader
from tabero_lake.training.mixing import shuffled
from tests.inside import stretches
from tests.recorders import frame_number, write_generic, write_tabero

pytestmark = pytest.mark.filterwarnings("ignore:.*(nearly constant|does not divide|vanishes|observe before)")
STATE, ACTION, CAMERA = "signal.state", "signal.action", "signal.camera.agentview_rgb"
NAMES = [
    STATE,
    ACTION,
    "actions",
    "obs.gripper_marker_motion",
    "signal.marker_displacement",
    "signal.squeeze",
]
VIEWS = {
    "whole": lambda chosen: chosen,
    "stretches": lambda chosen: stretches(chosen, [0, 3, 0], [2, 1, 9], [11, 8, 23]),
    "slower": lambda chosen: stretches(chosen.resample(7, approximate=True), [0, 2, 3], [1, 0, 1], [8, 4, 3]),
}
OFFSETS = st.integers(-9, 9) | st.lists(st.integers(-30, 30), min_size=1, max_size=5)


def plain_samples(selection, offsets, around=None):
    """`around` are the episodes that the selection's were cut from, which hold their history."""
    recordings = {(each.collection, each.id): each for each in around or selection}
    for episode in selection:
        wider = recordings[episode.collection, episode.id]
        before = wider.recorded_frames.tolist().index(episode.recorded_frames[0])
        arrays = {name: np.concatenate([wider[name][:before], episode[name]]) for name in offsets}
        for frame, recorded in enumerate(episode.recorded_frames):
            sample = {"task": episode.row["language"], "episode_index": episode.index, "frame_index": frame}
            sample |= {"episode_id": episode.id, "recorded_frame": recorded}
            for name, steps in offsets.items():
                wanted = before + frame + np.array(steps)
                sample[name] = arrays[name][wanted.clip(0, len(arrays[name]) - 1)]
                sample[f"{name}_is_pad"] = (wanted < 0) | (wanted >= len(arrays[name]))
            yield sample


@settings(derandomize=True, deadline=None, database=None, max_examples=12, phases=[Phase.generate])
@given(st.dictionaries(st.sampled_from(NAMES), OFFSETS, min_size=2), st.sampled_from(list(VIEWS)))
def test_samples_equal_a_plain_loop(trained_on, offsets, view):
    whole = trained_on[0].select(["soft", "more"])
    selection, around = VIEWS[view](whole), whole.resample(7, approximate=True) if view == "slower" else whole
    samples, expected = selection.samples(offsets), list(plain_samples(selection, offsets, around))
    order = np.random.default_rng(0).permutation(len(expected)).tolist()
    assert len(samples) == len(expected)
    np.testing.assert_equal(samples.__getitems__(order), [expected[index] for index in order])
    np.testing.assert_equal(pickle.loads(pickle.dumps(samples))[-1], expected[-1])
    assert all(values.shape[0] == 0 for values in samples[[]].values())


@pytest.mark.parametrize("room", [True, False])
def test_pickles_stay_small_with_or_without_room_for_a_temporary_file(trained_on, monkeypatch, room):
    monkeypatch.setattr(reader, "room_for", lambda size: room)
    samples = trained_on[0].select("soft").samples({ACTION: 0})
    expected = np.concatenate([demo["actions"] for demo in trained_on[1]["soft"]])
    for each in (samples, pickle.loads(pickle.dumps(samples))):
        np.testing.assert_array_equal(each[::-1][ACTION], expected[::-1])
    assert expected[5].tobytes() not in pickle.dumps(samples)


@pytest.mark.parametrize("name", [ACTION, "actions", "signal.action_delta"])
def test_a_delta_is_padded_with_no_motion_before_it_is_normalised(trained_on, name):
    selection = trained_on[0].select("libero")
    samples, last = selection.samples({name: [0, 1, -99]}, normalize={name: "mean_std"}), selection[1][name]
    found = samples.unnormalize(name, samples[-1][name])
    np.testing.assert_allclose(found, [last[-1], [0] * 6 + [last[-1, 6]], [0] * 6 + [last[0, 6]]], atol=1e-6)


@pytest.mark.parametrize("mode", ["mean_std", "min_max", "quantile"])
def test_normalising_follows_the_formula_and_can_be_undone(trained_on, mode):
    lake, demos = trained_on
    rows = np.concatenate([demo["actions"] for demo in demos["soft"]]).astype(float)
    low, high = np.quantile(rows, [0.01, 0.99] if mode == "quantile" else [0, 1], axis=0)
    train = lake.select("soft").samples({ACTION: 0}, normalize={ACTION: mode})
    other = lake.select("more").samples({ACTION: 0}, normalize={ACTION: mode}, statistics=train.statistics)
    for samples, values in ((train, rows), (other, demos["more"][0]["actions"])):
        found = samples[:][ACTION]
        expected = (
            (values - rows.mean(0)) / rows.std(0)
            if mode == "mean_std"
            else 2 * (values - low) / (high - low) - 1
        )
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=1e-5)
        np.testing.assert_allclose(samples.normalize(ACTION, values), found, atol=1e-6)
        np.testing.assert_allclose(samples.unnormalize(ACTION, found), values, atol=1e-6)


def test_constant_columns_are_centred_with_a_warning(trained_on):
    with pytest.warns(LakeWarning, match="signal.markers is nearly constant in 396 of 792 columns"):
        samples = (
            trained_on[0]
            .select("soft")
            .samples({"signal.markers": 0}, normalize={"signal.markers": "quantile"})
        )
    assert not samples[:]["signal.markers"][:, :, 0].any()


@pytest.mark.parametrize("frame", ["base", "tool"])
def test_relative_chunks_take_the_current_state(trained_on, frame):
    selection = trained_on[0].select("soft")
    options = {"relative": True, "relative_frame": frame, "normalize": {ACTION: "min_max"}}
    samples, rows = selection.samples({STATE: 0, ACTION: range(4)}, **options), []
    for sample, plain in zip(samples, plain_samples(selection, {STATE: 0, ACTION: range(4)}), strict=True):
        state, expected = plain[STATE].astype(float), plain[ACTION].astype(float)
        expected[:, :6] -= state[:6]
        if frame == "tool":
            turned = Rotation.from_rotvec(state[3:6]).as_matrix()
            targets = Rotation.from_rotvec(plain[ACTION][:, 3:6].astype(float)).as_matrix()
            expected[:, :3], expected[:, 3:6] = (
                expected[:, :3] @ turned,
                Rotation.from_matrix(turned.T @ targets).as_rotvec(),
            )
        np.testing.assert_allclose(samples.unnormalize(ACTION, sample[ACTION]), expected, atol=1e-6)
        np.testing.assert_allclose(
            samples.unnormalize(ACTION, sample[ACTION], state), plain[ACTION], atol=1e-5
        )
        rows += list(expected[~plain[f"{ACTION}_is_pad"]])
    np.testing.assert_allclose(samples.statistics[ACTION]["mean"], np.mean(rows, axis=0), atol=1e-6)


def test_pictures_are_upright_aligned_and_resized(trained_on):
    lake = trained_on[0]
    for name in ("soft", "libero"):
        chunk = lake.select(name).resample(10).samples({CAMERA: [-3, 0, 1]})[2][CAMERA]
        assert [frame_number(picture) for picture in chunk] == [0, 4, 6]
    picture = Image.fromarray(lake.select("soft")[0][CAMERA][5])
    stretched = lake.select(["soft", "libero"]).samples({CAMERA: 0}, image_size=(20, 10))[5][CAMERA]
    np.testing.assert_array_equal(stretched, picture.resize((10, 20), Image.Resampling.LANCZOS))
    boxed = lake.select("soft").samples({CAMERA: 0}, image_size=20, letterbox=True)[5][CAMERA]
    np.testing.assert_array_equal(boxed[3:16], picture.resize((20, 13), Image.Resampling.BILINEAR))
    assert not boxed[:3].any() and not boxed[16:].any()


@pytest.mark.parametrize(
    ("names", "offsets", "options", "message"),
    [
        ("soft", [ACTION], {}, "offsets by name"),
        ("soft", {ACTION: 0.5}, {}, "whole number of frames"),
        ("soft", {ACTION: []}, {}, "whole number of frames"),
        ("soft", {ACTION: range(10**12)}, {}, "1 to 10,000"),
        ("soft", {"signal.acton": 0}, {}, "did you mean 'signal.action'"),
        ("soft", {"signal.camera.agent": 0}, {}, "did you mean 'signal.camera.agentview_rgb'"),
        ("soft", {ACTION: 0}, {"normalize": {STATE: "quantile"}}, "normalize=: unknown name"),
        ("soft", {ACTION: 0}, {"normalize": {ACTION: "zscore"}}, "unknown normalisation"),
        (
            "soft",
            {ACTION: 0},
            {"normalize": {ACTION: "quantile"}, "statistics": {ACTION: {}}},
            "finite q01 and q99",
        ),
        ("soft", {ACTION: 0}, {"statistics": {}}, "needs normalize="),
        ("soft", {CAMERA: 0}, {"normalize": {CAMERA: "quantile"}}, "holds pictures"),
        ("soft", {CAMERA: 0}, {"image_size": 10**6}, "from 1 to 8192"),
        ("soft", {"obs.actions": 0}, {"relative": {"obs.actions": STATE}}, "a position and a rotation"),
        ("libero", {ACTION: 0}, {"relative": True}, "relative already"),
        ("libero", {"obs.agentview_rgb": 0}, {"image_size": 8}, "ask for its signal.camera"),
        (["soft", "libero"], {ACTION: 0}, {}, r"\(13,\) in soft episode 0 .* \(7,\) in libero episode 0"),
        (["soft", "libero"], {CAMERA: 0}, {}, "give samples an image_size"),
        (["soft", "libero"], {"signal.markers": 0}, {}, "libero episode 0 .* lacks"),
        (["soft", "more"], {CAMERA: 0}, {}, "more episode 0 .* has no usable"),
    ],
)
def test_a_wrong_request_names_its_cause(trained_on, names, offsets, options, message):
    with pytest.raises(LakeError, match=message):
        trained_on[0].select(names).samples(offsets, **options)


def test_mixed_rates_and_meanings_are_refused_and_derived_arrays_are_read(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "a", rigid=True), "a")
    lake.ingest(write_tabero(tmp_path / "b", rigid=True, pose_form="quaternion"), "b", fps=10)
    with pytest.raises(LakeError, match=r"10 Hz in b episode 0 .* 20 Hz in a episode 0 .*resample"):
        lake.select().samples({STATE: 0})
    with pytest.raises(LakeError, match=r"obs.eef_pose is .*in a episode 0.*in b episode 0"):
        lake.select().resample(10).samples({"obs.eef_pose": 0})
    lake.select().map(lambda episode: {"clock": np.arange(episode.num_frames)}, store=True)
    clock = lake.select().resample(10).samples({"derived.clock": 0})[:]["derived.clock"]
    assert clock.tolist() == [*range(0, 7, 2), *range(0, 11, 2), *range(7), *range(11)]


def test_a_pair_of_indices_is_not_taken_for_a_frame_silently(trained_on):
    soft = trained_on[0].select("soft")
    with pytest.raises(LakeError, match="one axis"):
        soft.samples({ACTION: 0})[0, 1]
    with pytest.raises(LakeError, match="one axis"):
        soft.windows("actions", 4)[0, 1]
    with pytest.raises(LakeError, match="use `samples`"):
        soft.windows({STATE: [0, 1]}, 4)


def test_a_mix_has_its_shares_and_shows_every_sample(trained_on):
    parts = [trained_on[0].select(name).samples({ACTION: [0, 1]}) for name in ("soft", "more")]
    mixed = mix(parts, weights=[1, 2], seed=3)
    drawn = [mixed.locate(index) for index in range(len(mixed))]
    assert len(mixed) == 3 * 38
    assert sorted(index for part, index in drawn if part == 0) == list(range(38))
    assert set(np.bincount([index for part, index in drawn if part == 1])) == {8, 9}
    assert {part for part, _ in drawn[:12]} == {0, 1}
    # Each rank of a distributed sampler has its own copy, and reads every second index.
    for rank in (0, 1):
        found = pickle.loads(pickle.dumps(mixed)).__getitems__(range(rank, len(mixed), 2))
        np.testing.assert_equal(
            found, [parts[part][index] | {"part": part} for part, index in drawn[rank::2]]
        )
    assert drawn != [mix(parts, [1, 2], seed=4).locate(index) for index in range(len(mixed))]
    assert (mix(parts).counts, mix(parts, [3, 1], length=10).counts) == ([38, 9], [8, 2])


@given(st.integers(1, 300), st.integers(-(2**70), 2**70))
@settings(derandomize=True, deadline=None, database=None, max_examples=40)
def test_the_shuffle_is_a_permutation(size, seed):
    assert sorted(shuffled(np.arange(size), size, seed)) == list(range(size))


def test_a_mix_of_unlike_parts_is_refused(trained_on):
    soft, libero = (trained_on[0].select(name) for name in ("soft", "libero"))
    one = soft.samples({ACTION: 0})
    with pytest.raises(LakeError, match=r"float32 \(13,\) in part 0 and float32 \(7,\) in part 1"):
        mix([one, libero.samples({ACTION: 0})])
    slower = soft.resample(10, approximate=True).samples({ACTION: 0})
    with pytest.raises(LakeError, match=r"at 20 Hz in .* at 10 Hz in .*strict=False"):
        mix([one, slower])
    with pytest.raises(LakeError, match=r"scaled by min_max in part 1.*strict=False"):
        mix([one, soft.samples({ACTION: 0}, normalize={ACTION: "min_max"})])
    assert len(mix([one, slower], strict=False)) == len(one) + len(slower)
    for weights in ([1], [0, 0], [1, -1], [1, np.nan], [1, 1e-300]):
        with pytest.raises(LakeError, match="weights"):
            mix([one, one], weights)


def test_two_arms_without_grippers_are_padded_resampled_and_made_relative(tmp_path):
    rng = np.random.default_rng(0)
    moves = rng.normal(size=(9, 5))
    joints = np.vstack([np.zeros(5), moves.cumsum(axis=0)])
    file = write_generic(tmp_path / "a.hdf5", [{"q": joints[:-1], "moves": moves, "targets": joints[1:]}])
    lake, arms = Lake(tmp_path / "root", workers=1), {"left": "[0:3]", "right": "[3:5]"}
    for name, kind in {"moves": "joint_deltas", "targets": "joint_positions"}.items():
        signals = {f"{arm}.joints": f"q{columns}" for arm, columns in arms.items()}
        signals |= {f"{arm}.action": f"{name}{columns}:{kind}" for arm, columns in arms.items()}
        lake.ingest(file, name, fps=10, signals=signals | {f"{arm}.gripper_opening": "none" for arm in arms})
    slower = lake.select("moves").trim_idle().resample(5)
    sample = slower.samples({STATE: 0, ACTION: [0, 1, 2], "moves": [0, 1, 2], "signal.right.joints": 1})[3]
    for name in (ACTION, "moves"):
        np.testing.assert_allclose(sample[name], [joints[8] - joints[6], moves[8], np.zeros(5)], atol=1e-6)
    np.testing.assert_allclose(
        [*sample[STATE], *sample["signal.right.joints"]], [*joints[6], *joints[8, 3:]], atol=1e-6
    )
    chunk = lake.select("targets").samples({ACTION: [0, 1]}, relative=True)[4][ACTION]
    np.testing.assert_allclose(chunk, joints[5:7] - joints[4], atol=1e-6)
