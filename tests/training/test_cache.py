import pickle
from pathlib import Path

import numpy as np
import pytest

from tabero_lake import Lake, LakeError
from tabero_lake.training import cache
from tests.inside import stretches
from tests.recorders import frame_number, stamped_frames, video_path, write_tabero, write_video

CAMERA, KIND = "signal.camera.agentview_rgb", "cache.agentview_rgb.32x48"


@pytest.fixture
def lake(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(
        write_tabero(tmp_path / "in", lengths=(5, 4, 6), rigid=True, videos=["agentview_rgb"]), "soft"
    )
    return lake


def files(lake):
    return sorted(Path(str(lake.root)).rglob("*.jpegs"))


def numbers(selection):
    samples = pickle.loads(pickle.dumps(selection.samples({CAMERA: 0}, image_size=(32, 48), cached=True)))
    return [frame_number(picture) for picture in samples[:][CAMERA]]


@pytest.mark.parametrize("name", ["soft", "libero"])
@pytest.mark.parametrize("letterbox", [False, True])
def test_cached_pictures_are_close_to_decoded_ones(trained_on, name, letterbox):
    view = stretches(trained_on[0].select(name), [0], [3], [14]).resample(10)
    exact, cached = (
        view.samples({CAMERA: [-1, 0]}, image_size=96, letterbox=letterbox, cached=cached)[:][CAMERA]
        for cached in (False, True)
    )
    assert 0 < np.abs(exact.astype(int) - cached).mean(axis=(2, 3, 4)).max() < 2


def test_it_is_used_only_on_request_listed_and_freed(lake, cli):
    lake.select("soft").samples({CAMERA: 0}, image_size=(32, 48))[0]
    assert not files(lake)
    command = ("cache", "soft", "--image-size", "32x48", "--root", lake.root, "--workers", 1, "--json")
    assert cli(*command, "--where", "episode_index = 1").json["built"] == 1
    done, size = cli(*command).json, sum(file.stat().st_size for file in files(lake))
    assert done == {"cameras": ["agentview_rgb"], "videos": 3, "built": 2, "bytes": size}
    listed = cli("ls", "--root", lake.root, "--json").json["caches"]
    assert [(each["cache"], each["bytes"]) for each in listed] == [(KIND, size)]
    lake.gc(older_than=0)
    assert numbers(lake.select("soft")) == [*range(5), *range(4), *range(6)] and len(files(lake)) == 3
    assert cli("verify", "--root", lake.root, "--workers", 1).exit_code == 0
    lake.forget("soft", KIND)
    lake.gc(older_than=0)
    assert not files(lake)


def test_an_interrupted_build_goes_on_where_it_stopped(lake, monkeypatch):
    written, write = [], cache._write

    def failing(*arguments):
        written.append(arguments[-1].index)
        if written == [0, 1, 2]:
            raise KeyboardInterrupt
        return write(*arguments)

    monkeypatch.setattr(cache, "FRAMES_PER_COMMIT", 5)
    monkeypatch.setattr(cache, "_write", failing)
    with pytest.raises(KeyboardInterrupt):
        lake.cache("soft", image_size=16)
    assert (lake.cache("soft", image_size=16).built, written) == (1, [0, 1, 2, 2])


def test_a_changed_episode_is_cached_anew_and_a_set_keeps_its_own(lake, tmp_path):
    frozen = lake.select("soft").freeze("v1")
    numbers(frozen)
    changed = write_tabero(tmp_path / "in", lengths=(5, 4, 8), rigid=True, videos=["agentview_rgb"])
    lake.ingest(changed, "soft", replace=True)
    assert lake.cache("soft", image_size=(32, 48)).built == 1
    assert lake.cache("v1", image_size=(32, 48)).built == 0
    lake.gc(older_than=0)
    assert [lake.cache(name, image_size=(32, 48)).built for name in ("soft", "v1")] == [0, 0]
    assert (numbers(lake.select("soft"))[9:], numbers(lake.select("v1"))[9:]) == ([*range(8)], [*range(6)])


def test_a_short_video_is_cached_and_so_is_its_replacement(tmp_path):
    lake, file = Lake(tmp_path / "root", workers=1), write_tabero(tmp_path / "in", lengths=(5,), rigid=True)
    for frames, expected in ((4, [3, 2, 1, 0]), (5, [4, 3, 2, 1, 0])):
        write_video(video_path(file, 0, "agentview_rgb"), stamped_frames(frames, 32, 48)[::-1])
        lake.ingest(file, "soft")
        assert numbers(lake.select("soft").cut_to_videos()) == expected


@pytest.mark.parametrize("place", [3, 5, 11, -20, None])
def test_damage_is_never_shown_as_a_picture(trained_on, place):
    selection = trained_on[0].select("soft")[:1]
    samples = selection.samples({CAMERA: 0}, image_size=17, cached=True)
    (file,) = (file for file in files(trained_on[0]) if "17x17" in str(file))
    sound = file.read_bytes()
    damaged = bytearray(sound[:20] if place is None else sound)
    damaged[place or 0] ^= 0xFF
    file.write_bytes(damaged)
    try:
        with pytest.raises(LakeError, match=r"missing or corrupt.*verify"):
            samples[:]
    finally:
        file.write_bytes(sound)


def test_a_sound_file_of_another_size_is_damage_too(lake):
    samples = lake.select("soft")[:1].samples({CAMERA: 0}, image_size=16, cached=True)
    lake.cache("soft", image_size=64)
    small, large = (next(file for file in files(lake) if f"x{side}/" in str(file)) for side in (16, 64))
    small.write_bytes(large.read_bytes())
    with pytest.raises(LakeError, match="missing or corrupt"):
        samples[0]
