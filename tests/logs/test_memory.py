"""Episodes that are dicts."""

import weakref

import numpy as np
import pytest

from tabero_lake import LakeError, LakeWarning
from tests.logs.writers import encoded
from tests.recorders import frame_number
from tests.recorders.pictures import stamped_frames


def episode(seed):
    rng = np.random.default_rng(seed)
    return {
        "actions": rng.normal(size=(10, 2)).astype("f4"),
        "obs": {
            "q": rng.normal(size=(10, 7)).tolist(),
            "front": list(map(encoded, stamped_frames(10))),
            "arm": "left",
        },
        "phase": np.array(["reach", "lift"] * 5),
        "success": np.bool_(seed % 2),
        "language": "lift",
        "tags": ["a", "b"],
    }


def test_arrays_are_fields_and_the_rest_attributes(lake):
    lake.ingest(map(episode, range(3)), "mine", fps=10, signals={"joints": "obs.q"})

    for seed, found in enumerate(lake.select("mine")):
        np.testing.assert_array_equal(found["signal.action"], episode(seed)["actions"], strict=True)
        assert (found["obs.q"].tolist(), found["phase"][1]) == (episode(seed)["obs"]["q"], "lift")
        assert [found.row[name] for name in ("success", "language", "fps")] == [seed % 2, "lift", 10]
        assert list(map(frame_number, found["signal.camera.front"])) == list(range(10))
    attrs = lake["mine"].attrs(0)
    assert (attrs[""]["tags"], attrs["obs"]) == (["a", "b"], {"arm": "left"})


@pytest.mark.filterwarnings("error::tabero_lake.LakeWarning")
def test_the_same_episodes_add_nothing_and_none_is_lost(lake):
    lake.ingest(map(episode, range(3)), "mine")

    assert lake.ingest([episode(2), episode(0), episode(2)], "mine").version == 1
    report = lake.ingest([episode(3), episode(1)], "mine")
    assert (report.episodes, report.counts()["demos"]["unchanged"]) == (4, 1)
    assert lake.ingest(episode(1) | {"language": "raise"}, "mine").episodes == 5
    assert lake.verify(sources=True).problems == ()
    lake.drop(lake.select("mine", where="episode_index = 0"))
    assert lake.ingest(map(episode, range(3)), "mine").episodes == 4
    assert lake.ingest(map(episode, range(3)), "mine", restore=True).episodes == 5


def test_episodes_are_taken_one_at_a_time_and_may_share_a_buffer(lake):
    def episodes():
        buffer, earlier = np.zeros((5, 2)), []
        for number in range(6):
            assert sum(each() is not None for each in earlier) <= 2
            buffer[:], own = number, np.ones(5)
            earlier.append(weakref.ref(own))
            yield {"actions": buffer, "own": own, "fps": 25}

    lake.ingest(episodes(), "mine")
    assert lake["mine"].dataset()["actions"].values[::5, 0].tolist() == list(range(6))
    assert set(lake.episodes("mine")["fps"]) == {25}


def test_a_stream_is_named_with_its_times(lake):
    given = {
        "q": np.zeros((10, 7)),
        "ft": {"values": np.arange(6000.0).reshape(-1, 6), "time": np.arange(1000) / 1e3},
    }
    lake.ingest([given], "mine", fps=10, signals={"wrench": "ft.values:times=ft.time"})

    (found,) = lake.select("mine")
    assert found["signal.wrench"][:, 0].tolist() == list(range(0, 6000, 600))
    assert len(found.stream("signal.wrench").times) == 1000


def test_a_bad_episode_is_refused_alone_and_a_failing_loader_leaves_nothing(lake, tmp_path):
    bad = [
        {"actions": [[1, 2], [3]]},
        {"actions": [1.0], "env": object()},
        {"actions": [1, None]},
        {"a": 1},
        7,
    ]
    with pytest.warns(LakeWarning, match="memory:1: actions is neither an array of one shape"):
        report = lake.ingest([episode(0), *bad], "mine")
    assert (report.episodes, len(report.refused)) == (1, 5)

    with pytest.raises(ZeroDivisionError):
        lake.ingest((episode(6 // n) for n in (1, 0)), "mine")
    assert len(lake.episodes("mine")) == 1 and not list((tmp_path / "root").rglob("spools"))
    with pytest.raises(LakeError, match="name the collection"):
        lake.ingest([episode(0)])
