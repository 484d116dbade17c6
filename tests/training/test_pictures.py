"""The fast ways to pictures give what Pillow gives."""

import io
import multiprocessing
import pickle

import numpy as np
import pytest
from PIL import Image

from tabero_lake import Lake
from tests.inside import stretches
from tests.recorders import read_video, video_path, write_tabero, write_video

CAMERA = "signal.camera.agentview_rgb"


def recorded(root, folder, shape, lengths):
    """A lake of videos with sharp edges, at which the filter overshoots, and their pictures."""
    file, random = write_tabero(folder, lengths=lengths, rigid=True), np.random.default_rng(0)
    videos = [
        write_video(
            video_path(file, number, "agentview_rgb"),
            255 * random.integers(2, size=(length, *shape, 3), dtype="u1"),
        )
        for number, length in enumerate(lengths)
    ]
    lake = Lake(root, workers=1)
    lake.ingest(file, "soft")
    return lake, [read_video(video) for video in videos]


def by_pillow(picture, size, cached):
    image = Image.fromarray(picture).resize(size[::-1], Image.Resampling.LANCZOS)
    if cached:
        image.save(file := io.BytesIO(), "JPEG", quality=90)
    return np.asarray(Image.open(file) if cached else image)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(512, 512), (202, 330), (330, 202)])
def test_large_pictures_are_resized_exactly_as_by_pillow(tmp_path, shape):
    lake, (pictures,) = recorded(tmp_path / "root", tmp_path / "in", shape, (2,))
    for size in (224, 224), (1, 1), (97, 401), (shape[0], 31), (31, shape[1]), (600, 700):
        for cached in False, True:
            found = lake.select("soft").samples({CAMERA: 0}, image_size=size, cached=cached)[:][CAMERA]
            np.testing.assert_array_equal(found, [by_pillow(each, size, cached) for each in pictures])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(512, 512), (480, 640), (720, 1280), (256, 256)])
def test_the_usual_sizes_need_no_help_from_pillow(shape):
    from tabero_lake.physics import lanczos

    picture = np.random.default_rng(1).integers(256, size=(*shape, 3), dtype=np.uint8)
    np.testing.assert_array_equal(
        lanczos._compiled(picture, (224, 224)), by_pillow(picture, (224, 224), False)
    )


def _fetch(samples, indices, results):
    results.put(samples[indices][CAMERA])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_stretches_that_share_a_cached_file_are_read_in_any_order_and_process(any_root, tmp_path, start):
    lake, videos = recorded(any_root, tmp_path / "in", (32, 48), (9, 4))
    parts = [(0, 5, 8), (1, 0, 4), (0, 0, 3)]
    view = stretches(lake.select("soft"), *map(list, zip(*parts, strict=True)))
    samples = view.samples({CAMERA: [-1, 0]}, image_size=20, cached=True)
    expected = np.array(
        [
            [by_pillow(videos[episode][max(0, each)], (20, 20), True) for each in (frame - 1, frame)]
            for episode, first, stop in parts
            for frame in range(first, stop)
        ]
    )
    indices, context = [9, 0, 4, 2, 2, 7, 6], multiprocessing.get_context(start)
    np.testing.assert_array_equal(samples[8][CAMERA], expected[8])
    worker = context.Process(target=_fetch, args=(samples, indices, results := context.Queue()), daemon=True)
    worker.start()
    np.testing.assert_array_equal(results.get(timeout=60), expected[indices])
    worker.join()
    for each in samples, pickle.loads(pickle.dumps(samples)):
        np.testing.assert_array_equal(each[:][CAMERA], expected)
    assert samples[[]][CAMERA].shape == (0, 2, 20, 20, 3)
