import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import binomtest

from tabero_lake.episodes.rates import rates, rates_by_task, wilson_interval
from tabero_lake.physics import tactile
from tabero_lake.physics.deformation import aligned_deformation
from tests.safety import oracle


def tumbling(rng, frames, count, noise, flat=False):
    rest = rng.uniform(-0.04, 0.04, (count, 3)) * (1, 1, not flat)
    turns = Rotation.random(frames, rng).as_matrix()
    return (rest + rng.normal(0, noise, (frames, count, 3))) @ turns + rng.uniform(-30, 30, (frames, 1, 3))


@pytest.mark.parametrize("seed", range(12))
def test_deformation_equals_frame_by_frame_alignment(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([3, 4, 115, 9000])
    nodes = tumbling(rng, rng.integers(1, 20), count, rng.choice([1e-5, 1e-3, 0.1]), flat=seed % 3 == 0)
    nodes = nodes.astype(rng.choice(["f4", "f8"]))
    np.testing.assert_allclose(aligned_deformation(nodes), oracle.deformation(nodes), atol=1e-7)


@pytest.mark.parametrize("thickness", [0.3, 1e-2, 2e-3, 1e-3, 1e-5])
def test_thin_objects_are_aligned_as_exactly_as_round_ones(thickness):
    rng = np.random.default_rng(0)
    for squash in ((1, 1, thickness), (1, thickness**0.5, thickness**0.5)):
        body = rng.uniform(-1, 1, (30, 3)) + rng.normal(0, 0.05, (12, 30, 3))
        nodes = (body * squash) @ Rotation.random(12, rng).as_matrix()
        np.testing.assert_allclose(aligned_deformation(nodes), oracle.deformation(nodes), atol=1e-9)


def test_rigid_motion_is_no_deformation_but_a_mirror_image_is():
    nodes = tumbling(np.random.default_rng(0), 5, 20, noise=0)
    nodes[4, :, 0] *= -1
    rms, _ = aligned_deformation(nodes)
    assert rms[:4].max() < 1e-8
    assert rms[4] == pytest.approx(oracle.deformation(nodes)[0][4])
    assert rms[4] > 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_node_spoils_its_own_frame_or_all_if_it_is_in_the_first(value):
    nodes = tumbling(np.random.default_rng(0), 4, 6, noise=1e-3)
    expected, _ = oracle.deformation(nodes)
    nodes[2, 1, 0], expected[2] = value, np.nan
    np.testing.assert_allclose(aligned_deformation(nodes)[0], expected, atol=1e-8)
    nodes[0, 0, 0] = value
    assert np.isnan(aligned_deformation(nodes)).all()


def test_forces_follow_their_definition_for_every_sign():
    recorded = np.random.default_rng(0).integers(-2, 3, (300, 1, 2, 3)).astype("f4")
    recorded[:2] = 0
    recorded[1, 0, 0, 0] = 5e-7
    squeeze, applied, contact = zip(*oracle.forces(recorded), strict=True)
    np.testing.assert_array_equal(tactile.squeeze(recorded[:, 0]), squeeze)
    np.testing.assert_array_equal(tactile.applied_force(recorded[:, 0]), applied)
    np.testing.assert_array_equal(tactile.in_contact(recorded[:, 0]), contact)


@pytest.mark.parametrize(("hits", "trials"), [(0, 1), (1, 1), (3, 7), (0, 50), (50, 50), (431, 500)])
def test_intervals_equal_scipys(hits, trials):
    expected = binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson_interval(np.array(hits), np.array(trials)) == pytest.approx(tuple(expected))


def test_rates_are_over_all_episodes_and_tasks_stay_in_their_collection():
    table = pd.DataFrame(
        [
            ("soft", "s", 0, "lift it", True, True),
            ("soft", "s", 0, "raise it", True, None),
            ("rigid", "s", 0, "lift it", None, None),
            ("arm", None, None, "push", False, False),
            ("arm", None, None, "pull", True, False),
        ],
        columns=["collection", "suite", "task_id", "language", "success", "safe"],
    ).convert_dtypes()
    table["safe_success"] = table["success"] & table["safe"]
    overall = rates(table, []).iloc[0]
    assert overall[["episodes", "success", "safe", "unsafe", "unknown"]].tolist() == [5, 3, 1, 2, 2]
    assert overall["safe_success_rate"] == 0.2
    assert rates_by_task(table)[["collection", "language", "episodes"]].to_numpy().tolist() == [
        ["arm", "pull", 1],
        ["arm", "push", 1],
        ["rigid", "lift it", 1],
        ["soft", "lift it", 2],
    ]
