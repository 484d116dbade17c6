"""What `gc` spares, what a commit writes, and what can be mended."""

import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.api import reading
from tabero_lake.runtime.location import Location, S3Location, locate
from tabero_lake.store import episode_table, garbage, records
from tests.ingest.oracle import assert_round_trip, catalog, doubled
from tests.recorders import write_generic, write_tabero
from tests.store.small import recording, values

DAY = 86400


def later(monkeypatch, days):
    now = time.time_ns() / 1e9
    monkeypatch.setattr(garbage.time, "time", lambda: now + days * DAY)


def test_all_that_was_current_is_spared_for_seven_days(lake, tmp_path, monkeypatch):
    lake.annotate("soft", grade=1)
    lake.select("soft").map(doubled, store=True)
    lake.build_graph()
    samples = lake.select("soft")[:2].samples({"signal.camera.agentview_rgb": 0}, image_size=8, cached=True)
    held, opened, graph, picture = catalog(lake), lake["soft"], lake.graph(), samples[0]
    lake.annotate("soft", grade=2)
    lake.name_signals("soft", {"camera.agentview_rgb": "video.agentview_rgb:lag=1"})
    lake.cache(lake.select("soft")[:2], image_size=8)
    lake.drop(lake.select("soft")[:1])
    lake.build_graph()

    later(monkeypatch, 6.9)
    lake.gc()
    for name in held:
        found = held[name].read()
        assert len(found) if isinstance(found, pd.DataFrame) else found.load().variables
    assert opened.episodes()["grade"].tolist() == [1] * 3 and graph.load().nodes
    np.testing.assert_equal(samples[0], picture)

    later(monkeypatch, 7.1)
    assert (
        lake.gc(older_than="2w", dry_run=True).bytes
        == lake.gc(older_than=timedelta(8), dry_run=True).bytes
        == 0
    )
    assert lake.gc().bytes > 0
    assert (len(lake.versions("soft")), lake.gc(older_than=0).paths, lake.verify().problems) == (1, (), ())
    assert not list(Path(lake.root).glob("lake/_past/*"))


def test_an_old_version_counts_from_when_it_was_replaced(root, tmp_path, monkeypatch):
    lake = Lake(root, workers=1)
    lake.ingest(recording(tmp_path, 1), "a")
    later(monkeypatch, 30)
    opened = lake["a"].dataset()
    lake.annotate("a", keep=True)
    lake.ingest(recording(tmp_path, 2), "a")
    lake.gc()
    assert opened["actions"].values.tolist() == [[1, 1]] * 3


@pytest.mark.parametrize("age", ["-1", "soon", "3m", -1, float("nan")])
def test_an_age_that_is_unclear_is_refused(lake, age):
    with pytest.raises(LakeError, match="an age is a number of days"):
        lake.gc(older_than=age)


def test_forgetting_frees_that_result_at_once_and_no_other(lake, root):
    lake.select("soft").map(doubled, store=True)
    opened = catalog(lake)
    lake.forget("soft", "derived.twice")
    assert not list(root.rglob("derived.twice.zarr")) and len(lake.versions("soft")) == 2
    lake.forget("soft", "first")
    assert len(opened["soft.episodes"].read()) == 3


@pytest.mark.parametrize(
    "command",
    [
        ["episodes"],
        ["stats", "soft", "--out", "{tmp}/s.json"],
        ["similar", "soft", 0, "--on", "actions"],
        ["diff", "soft", "soft"],
    ],
)
def test_a_command_holds_what_it_reads_even_against_an_impatient_gc(
    lake, cli, tmp_path, monkeypatch, command
):
    lake.annotate("soft", grade=1)
    named = reading.Part.named

    def overtaken(*arguments):
        monkeypatch.undo()
        lake.drop(lake.select("soft")[:1])
        lake.gc(older_than=0)
        return named(*arguments)

    monkeypatch.setattr(reading.Part, "named", overtaken)
    ran = cli(*(str(word).format(tmp=tmp_path) for word in command), "--root", lake.root)
    assert ran.exit_code == 0, ran.stderr


def test_a_set_keeps_its_cache_and_its_reading_of_signals(lake, monkeypatch):
    frozen = lake.select("soft")[:2].freeze("v1")
    lake.cache(lake.select("soft")[:2], image_size=8)
    samples, state = (
        frozen.samples({"signal.camera.agentview_rgb": 0}, image_size=8, cached=True),
        frozen[0]["signal.state"],
    )
    picture = samples[0]
    lake.name_signals("soft", {"camera.agentview_rgb": "video.agentview_rgb:lag=1"})
    lake.cache(lake.select("soft")[:2], image_size=8)
    lake.gc(older_than=0)
    np.testing.assert_equal(samples[0], picture)

    def unbound(episode):
        return type(episode.record)(**vars(episode.record) | {"bindings": {}})

    monkeypatch.setattr(reading, "RULES", reading.RULES._replace(version=99, reread=unbound))
    newer = Lake(lake.root, workers=1)
    newer.annotate("soft", keep=True)
    assert "signal.state" not in newer.select("soft")[0]
    np.testing.assert_array_equal(newer.select("v1")[0]["signal.state"], state)


def test_the_prompt_of_rm_counts_labels(lake, cli):
    lake.annotate("soft", keep=True, note="fine")
    assert (
        "(3 episodes, and 6 labels with their history)"
        in cli("rm", "soft", "--root", lake.root, input="n\n").stderr
    )


@pytest.fixture
def written(monkeypatch):
    """The size of each file that is written, by its address. A link is none."""
    sizes = {}
    for storage in (Location, S3Location):

        def write(self, data, _write=storage.write):
            sizes[self.url] = len(data)
            _write(self, data)

        monkeypatch.setattr(storage, "write", write)
    return sizes


def test_a_commit_writes_about_what_it_adds(any_root, tmp_path, monkeypatch, written):
    for module in (episode_table, records):
        monkeypatch.setattr(module, "PART_ROWS", 16)
    lake, rng = Lake(any_root, workers=1), np.random.default_rng(0)

    def demos(count):
        return [
            {"actions": (wide := rng.normal(size=(256, 128)))[:, :64].copy(), "x": wide, "again": wide}
            for _ in range(count)
        ]

    lake.ingest(path := write_generic(tmp_path / "a.hdf5", first := demos(64)), "rec")
    lake.select("rec").map(doubled, store=True)
    lake.annotate("rec", grade=1)
    episode_bytes = 256 * 8 * (64 + 128)
    assert locate(any_root).size(["lake"]) < 1.45 * 64 * episode_bytes
    for work, most in (
        (lambda: lake.ingest(write_generic(path, first + demos(1)), "rec"), 1.4 * episode_bytes),
        # Its array is a third of an episode, which a worker writes to a scratch file first.
        (lambda: lake.select("rec").map(doubled, store=True, missing_only=True), 0.8 * episode_bytes),
        (lambda: lake.annotate(lake.select("rec")[20], grade=2), 0.1 * episode_bytes),
    ):
        written.clear()
        work()
        assert sum(written.values()) < most
        assert not [url for url in written if url.endswith((".parquet.0", ".gz.1", "/c.1.0"))]
    lake.gc(older_than=0)
    assert_round_trip(lake, "rec")
    np.testing.assert_array_equal(
        catalog(lake)["rec.derived.twice"].read()["derived.twice"],
        2 * catalog(lake)["rec"].read()["again"][:, :64],
    )
    assert lake.verify(sources=True).problems == ()


def spoil(root, pattern, how):
    files = list(Path(root).glob(f"lake/soft/*/{pattern}"))
    for file in files:
        file.unlink() if how == "missing" else file.write_bytes(bytes(file.stat().st_size))
    assert files


@pytest.mark.parametrize("how", ["missing", "corrupt"])
@pytest.mark.parametrize(
    "pattern",
    [
        "data.zarr/actions/c.*",
        "data.zarr/obs.*/c.*",
        "data.zarr/frame_index/c.*",
        "data.zarr/num_frames/c.*",
        "data.zarr/zarr.json",
        "videos/1/*",
        "episodes.parquet",
        "labels.parquet",
    ],
)
def test_ingesting_again_mends_a_collection_and_its_sets(lake, root, tmp_path, pattern, how):
    lake.annotate("soft", grade=1)
    lake.safety(threshold_max=9, threshold_rms=9)
    lake.select("soft").freeze("v1")
    lake.gc(older_than=0)
    before = lake.episodes()
    spoil(root, pattern, how)
    assert not lake.verify().ok

    lake.ingest([tmp_path / "first", tmp_path / "second"], "soft")

    assert lake.verify(sources=True).problems == ()
    pd.testing.assert_frame_equal(lake.episodes(), before)


def test_attributes_are_mended_and_a_shard_also_from_a_file_that_has_grown(lake, root, tmp_path):
    lake.annotate("soft", grade=1)
    spoil(root, "attrs/*", "missing")
    spoil(root, "data.zarr/obs.eef_pose/c.*", "missing")
    write_tabero(tmp_path / "second", task=1, lengths=[9, 5], seed=1)

    lake.ingest([tmp_path / "first", tmp_path / "second"], "soft")

    assert (lake.verify(sources=True).problems, lake.episodes()["grade"].count()) == ((), 3)
    assert_round_trip(lake, "soft")


def test_damage_that_no_recording_can_mend_is_named(lake, root, tmp_path):
    next((tmp_path / "second").rglob("*.hdf5")).unlink()
    spoil(root, "data.zarr/actions/c.*", "missing")
    with pytest.warns(LakeWarning, match="damage to episodes 2 stays"):
        assert lake.ingest(tmp_path / "first", "soft").refused
    lake.drop("soft", where="episode_index = 2")
    assert lake.verify(sources=True).problems == ()


def test_an_older_set_is_mended_from_what_its_collection_has_now(lake, root, tmp_path):
    lake.select("soft").map(doubled, store=True)
    expected = lake.select("soft")[1:].freeze("v1").dataset(["actions", "derived.twice"]).load()
    spoilt = [
        file
        for name in ("actions", "initial_state.*", "derived.twice")
        for file in root.glob(f"lake/soft/*/*.zarr/{name}/c.*")
    ]
    lake.ingest(write_tabero(tmp_path / "third", task=2, seed=2), "soft")
    lake.select("soft").map(doubled, store=True, missing_only=True)
    for file in spoilt:
        file.unlink()
    assert (lake.verify("soft").ok, lake.verify().ok) == (True, False)

    lake.ingest(tmp_path / "third", "soft")

    assert lake.verify().problems == ()
    assert lake.select("v1").dataset(["actions", "derived.twice"]).equals(expected)


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize("how", ["missing", "corrupt"])
@pytest.mark.parametrize(
    "pattern",
    [
        "derived.twice.zarr/derived.twice/c.*",
        "derived.twice.zarr.refs.json.gz",
        "derived.twice.parquet",
        "cache.*/0/0.jpegs",
    ],
)
def test_a_job_mends_its_own_result(lake, root, pattern, how):
    def jobs():
        lake.select("soft").map(doubled, store=True, missing_only=True)
        lake.cache(lake.select("soft")[:2], image_size=8, cameras="agentview_rgb")

    jobs()
    spoil(root, pattern, how)
    assert not lake.verify().ok
    jobs()
    assert lake.verify().problems == ()
    np.testing.assert_array_equal(
        lake.select("soft")[2]["derived.twice"], 2 * lake.select("soft")[2]["actions"]
    )


def test_labels_are_rebuilt_from_their_history(root, tmp_path):
    lake = Lake(root, workers=1)
    lake.ingest(recording(tmp_path, 1, 2, 3), "soft")
    lake.annotate(lake.select("soft")[2], grade=3)
    lake.annotate(lake.select("soft")[0], grade=1)
    for pattern in ("labels.parquet", "shown.episodes.parquet"):
        spoil(root, pattern, "missing")
    assert values(lake.select("soft", "grade = 3")) == [3]
    lake.rebuild_catalog()
    assert (lake.verify().problems, catalog(lake)["soft.labels"].read()["grade"].tolist()) == (
        (),
        [1, pd.NA, 3],
    )


def test_a_freeze_succeeds_though_others_have_written_since_it_selected(lake, tmp_path):
    lake.select("soft").map(doubled, store=True)
    lake.annotate("soft", grade=1)
    chosen = lake.select("soft")
    before = chosen.episodes()
    lake.ingest(write_tabero(tmp_path / "third", task=2, seed=2), "soft")
    lake.annotate("soft", grade=2)
    lake.select("soft").map(doubled, store=True)
    lake.gc()

    chosen.freeze("v1")
    lake.gc(older_than=0)

    pd.testing.assert_frame_equal(lake.episodes("v1"), before)
    assert lake.verify().problems == ()
