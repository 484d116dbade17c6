"""Depth keeps its values in every format, and on the way back."""

import numpy as np
import pytest

from tabero_lake.errors import Unsupported
from tests import recorders
from tests.export.reading import read_json, read_lerobot, read_rlds
from tests.export.test_losses import declared_steps, lerobot_with, rlds_with
from tests.formats import writers
from tests.formats.writers import TOP, tensor
from tests.inside import stretches

MILLIMETRES = np.random.default_rng(0).integers(300, 40_000, (4, 16, 20)).astype(np.uint16)
KEY = "observation.images.table_depth"


def pngs(frames):
    return [picture.tobytes() for picture in writers.encoded(frames, "PNG")]


@pytest.mark.parametrize(
    "depths", [MILLIMETRES, MILLIMETRES / np.float32(999), MILLIMETRES.view("i2")], ids=["u2", "f4", "i2"]
)
def test_recorded_depth_goes_to_lerobot_and_back(lake_of, tmp_path, out, depths):
    def add(number, demo):
        demo.arrays["obs/table_depth"] = depths

    lake = lake_of(a=recorders.write_tabero(tmp_path / "in", lengths=[4], edit=add))
    lake.export_lerobot("a", out)
    np.testing.assert_array_equal(read_lerobot(out)[0][KEY], depths)
    assert read_json(out / "meta/info.json")["features"][KEY]["info"] == {"is_depth_map": True}
    statistics = read_json(out / "meta/stats.json")[KEY]
    for name in ("min", "max", "std"):
        assert statistics[name] == [[[pytest.approx(getattr(depths, name)(), rel=1e-3)]]]
    lake.ingest(out, "back")
    np.testing.assert_array_equal(lake.select("back")[0]["signal.camera.table_depth"][..., 0], depths)


def test_undeclared_16_bit_pictures_are_depth(lake_of, tmp_path, out):
    folder = lerobot_with(
        tmp_path / "in", {TOP: [{"bytes": one} for one in pngs(MILLIMETRES)]}, camera="image"
    )
    lake = lake_of(a=folder)
    np.testing.assert_array_equal(
        read_lerobot(lake.export_lerobot("a", out / "a", reencode=True).path)[0][TOP], MILLIMETRES
    )
    np.testing.assert_array_equal(
        read_rlds(lake.export_rlds("a", out / "b").path)[0]["observation/depth"][..., 0], MILLIMETRES
    )
    with pytest.raises(Unsupported, match="reader would turn negative"):
        lake.export_lerobot("a", out / "c", codebase_version="v2.1")
    with pytest.raises(Unsupported, match="has 16 bits"):
        lake.name_signals("a", {"camera.top": f"{TOP}:upright,encoded,rgb"})


def test_a_depth_video_keeps_its_codes(lake_of, tmp_path, out):
    folder = writers.write_lerobot(tmp_path / "in", lengths=(3, 3, 3)).path
    settings = {"is_depth_map": True, "video.pix_fmt": "gray12le", "video.depth_max": 5}
    writers.edit_json(folder / "meta/info.json", lambda info: info["features"][TOP].update(info=settings))
    codes = np.random.default_rng(0).integers(0, 4096, (9, 32, 48), "u2")
    writers.write_depth_video(next(folder.rglob("*.mp4")), codes)
    lake = lake_of(a=folder)
    chosen = stretches(lake.select("a"), [0, 1], [0, 1], [3, 3])
    for name, dtype in {"v3.0": "video", "v2.1": "image"}.items():
        lake.export_lerobot(chosen, out / name, codebase_version=name)
        declared = read_json(out / name / "meta/info.json")["features"][TOP]
        assert (declared["dtype"], declared["info"]["depth_unit"]) == (dtype, "m")
        lake.ingest(out / name, dtype)
        for ours, theirs in zip(lake.select(dtype), chosen, strict=True):
            np.testing.assert_array_equal(ours["signal.camera.top"], theirs["signal.camera.top"])


def test_the_pictures_of_an_rlds_dataset_keep_their_types(lake_of, tmp_path, out):
    metres, shades = MILLIMETRES / np.float32(999), MILLIMETRES.astype("u1")
    pictures = {
        "depth": ("uint16", 1, MILLIMETRES),
        "float_depth": ("float32", 1, metres[..., None].view("u1")),
        "coloured_depth": ("uint8", 3, np.stack([shades, shades // 2, ~shades], -1)),
        "mask": ("uint8", 1, shades),
    }
    declared = {
        key: tensor(dtype, 16, 20, channels, kind="image") for key, (dtype, channels, _) in pictures.items()
    }
    lists = {key: pngs(frames) for key, (*_, frames) in pictures.items()}
    source = rlds_with(
        tmp_path / "in",
        declared | {"raw_depth": tensor("uint16", 16, 20)},
        lists | {"raw_depth": MILLIMETRES},
    )
    lake = lake_of(a=source)
    done = lake.export_rlds("a", out)
    (steps,) = read_rlds(done.path)
    np.testing.assert_array_equal(steps["raw_depth"], MILLIMETRES, strict=True)
    for key, (dtype, channels, frames) in pictures.items():
        image = declared_steps(done)[key]["image"]
        assert (image["dtype"], image["shape"]["dimensions"][2]) == (dtype, str(channels))
        np.testing.assert_array_equal(steps[key], frames, strict=True)
    (episode,) = read_lerobot(lake.export_lerobot("a", out / "b", fps=10).path)
    np.testing.assert_array_equal(episode["observation.images.coloured_depth"], pictures["coloured_depth"][2])
