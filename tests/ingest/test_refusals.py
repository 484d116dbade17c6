"""Limits, links out of a file, pickles and wrong arguments."""

import pickle
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tabero_lake import LakeError
from tests.ingest.oracle import assert_round_trip, editing
from tests.recorders import write_eden, write_generic, write_ur5e

ACTIONS = {"actions": np.ones((3, 2))}


def unwritten(name, shape, dtype="f4"):
    return lambda demo, outside: demo.create_dataset(name, shape, dtype, chunks=(1,) * len(shape))


def too_many_fields(demo, outside):
    for number in range(2001):
        demo[f"x{number}"] = demo["actions"]


def linked(link):
    return lambda demo, outside: demo.__setitem__("x", link(demo, outside))


def behind_a_soft_link(demo, outside):
    demo["y"] = h5py.ExternalLink(outside, "/data")
    demo["x"] = h5py.SoftLink("y/demo_0/actions")


def virtual(demo, outside):
    layout = h5py.VirtualLayout((3, 2), "f8")
    layout[:] = h5py.VirtualSource(outside, "/data/demo_0/actions", (3, 2))
    demo.create_virtual_dataset("x", layout)


def doubling_links(demo, outside):
    for _ in range(25):
        demo["b"] = demo = demo.create_group("a")


FAULTS = {
    "episode size": (unwritten("x", (10**6, 10**6)), "field x .* bytes in one demo"),
    "row size": (unwritten("x", (3, 10**8)), "field x .* bytes in one frame"),
    "per-episode size": (unwritten("initial_state/x", (10**8,)), "initial_state/x .* limit"),
    "no width": (lambda demo, _: demo.create_dataset("x", (10**15, 0), "f4"), "field x .* limit"),
    "texts": (unwritten("x", (10**8,), "S2"), "field x .* texts"),
    "long texts": (unwritten("x", (10**4,), "S1000000"), "field x .* bytes of text"),
    "axes": (unwritten("x", (1,) * 17), "field x .* 16 axes"),
    "fields": (too_many_fields, "2,000 fields"),
    "depth": (unwritten("a/" * 40 + "x", (1,)), "32 levels"),
    "doubling links": (doubling_links, "2,000 groups"),
    "external link": (
        linked(lambda _, outside: h5py.ExternalLink(outside, "/data")),
        "x is an external link",
    ),
    "hidden external link": (behind_a_soft_link, "x is an external link"),
    "virtual storage": (virtual, "field x .* outside the file"),
    "external storage": (
        lambda demo, outside: demo.create_dataset("x", (3,), "u1", external=[(outside, 0, 3)]),
        "field x .* outside the file",
    ),
    "hard cycle": (linked(lambda demo, _: demo), "x is a link cycle"),
    "soft cycle": (linked(lambda *_: h5py.SoftLink("x")), "x is a link cycle"),
    "cycle through the root": (linked(lambda *_: h5py.SoftLink("/")), "is a link cycle"),
    "dangling link": (linked(lambda *_: h5py.SoftLink("/gone")), "x is a soft link to /gone"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_demo_is_refused_by_name_before_anything_is_allocated(lake, folder, tmp_path, fault):
    plant, message = FAULTS[fault]
    outside = str(write_generic(tmp_path / "outside.hdf5", [ACTIONS]))
    with editing(write_generic(folder / "a.hdf5", [ACTIONS, ACTIONS])) as file:
        plant(file["data/demo_1"], outside)

    tracemalloc.start()
    try:
        with pytest.warns(match=rf"a\.hdf5, demo_1: .*{message}"):
            lake.ingest(folder)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 100 * 2**20
    assert lake.episodes()["source_demo"].tolist() == ["demo_0"]


@pytest.mark.parametrize("link", ["data", "data/demo_5", "mask"])
def test_an_external_link_above_the_fields_is_refused(folder, tmp_path, ingest, link):
    outside = write_generic(tmp_path / "outside.hdf5", {5: ACTIONS}, masks={"train": [5]})
    with editing(folder / "a.hdf5") as file:
        file[link] = h5py.ExternalLink(str(outside), link)

    result = ingest(folder)

    assert result.exit_code == 1
    assert f"{link.split('/')[-1]} is an external link" in result.stderr


def test_too_many_frames_are_refused(lake, folder):
    with editing(folder / "a.hdf5") as file:
        file.create_dataset("data/demo_0/actions", (10**8,), "u1", chunks=True)

    with pytest.raises(LakeError, match="100,000,000 frames are past the limit"):
        lake.ingest(folder)


class _LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("member", ["demo_1/notes", "demo_1/__attrs__", "__meta__env_cfg", "raw"])
def test_a_pickled_member_is_refused_and_never_loaded(folder, tmp_path, ingest, member):
    path, mark = write_eden(folder / "a.npz"), _LeavesAMark(tmp_path / "mark")
    if member == "raw":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("demo_1/raw", pickle.dumps(mark))
    else:
        with np.load(path) as archive:
            members = dict(archive)
        np.savez(path, **members | {member: np.array([mark])})

    result = ingest(folder)

    assert result.exit_code == 1
    assert f"{member} is {'not a NumPy array' if member == 'raw' else 'pickled'}" in result.stdout
    assert not mark.path.exists()


@pytest.mark.parametrize(
    ("shape", "message"), [((10**12,), "limit"), ((10**6,), "cut short"), ((-7,), "negative")]
)
def test_an_npz_header_that_lies_is_refused(lake, folder, shape, message):
    [path] = write_ur5e(folder, lengths=(7,), suffix=".npz")
    with zipfile.ZipFile(path, "a") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})

    with pytest.raises(LakeError, match=f"x .*{message}"):
        lake.ingest(folder)


def test_no_field_name_writes_outside_the_root(lake, folder, tmp_path):
    names = [
        "..",
        "../../../../../out",
        f"{tmp_path}/out",
        "..\\..\\out",
        "zarr.json",
        "__x",
        "a" * 400,
        "a\nb",
    ]
    names += ["X", "x", "frame", "episode_index", "x_dim0", "a%0Ab", " ", "c.0", "a#b?c", "{CATALOG_DIR}"]

    def add(number, demo):
        demo.arrays |= {name: np.full((3, 2), value) for value, name in enumerate(names)}

    write_ur5e(folder, lengths=(3,), suffix=".npz", edit=add)

    lake.ingest(folder)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["rec", "root"]
    assert all(path.parents[1].name == "data.zarr" for path in (tmp_path / "root").rglob("c.0.0"))
    assert_round_trip(lake, "rec")


@pytest.mark.parametrize("name", ["../out", "/out", "a/b", "..", "", "a.episodes", "episodes", "a" * 300])
def test_an_unsafe_collection_name_is_refused(folder, tmp_path, ingest, name):
    result = ingest(write_generic(folder / "a.hdf5"), "--name", name)

    assert result.exit_code == 2
    assert "name" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rec"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--source", "librero"], "did you mean 'libero'"),
        (["--fps", "0"], "positive"),
        (["--fps", "nan"], "positive"),
        (["--task", " "], "empty"),
        (["--signal", "joints"], "SIGNAL=FIELD"),
        (["--signal", "joint=actions"], "did you mean 'joints'"),
    ],
)
def test_wrong_usage_exits_2(folder, ingest, options, message):
    result = ingest(write_generic(folder / "a.hdf5"), *options)

    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "an empty file"),
        (b"x,y\n1,2\n", "expected an HDF5 or NPZ file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ({"weights": np.ones(3)}, "not a known recording"),
        ({"data/episode_0/actions": np.ones(3)}, "expected groups /data/demo_N"),
    ],
)
def test_a_missing_or_foreign_file_is_named_and_does_not_stop_a_good_one(
    lake, folder, ingest, content, message
):
    bad = folder / "bad.hdf5"
    if isinstance(content, dict):
        with editing(bad) as file:
            file.update(content)
    elif content is not None:
        bad.write_bytes(content)

    alone, together = ingest(bad), ingest(write_generic(folder / "good.hdf5"), bad)

    assert (alone.exit_code, together.exit_code) == (1, 1)
    assert str(bad) in alone.stderr and message in alone.stderr and message in together.stdout
    assert (list(lake), len(lake["good"])) == (["good"], 2)


def test_an_empty_folder_or_path_ingests_nothing(folder, ingest, monkeypatch):
    nothing = ingest(folder)
    monkeypatch.chdir(write_generic(folder / "a.hdf5").parent)

    assert nothing.exit_code == 1
    assert str(folder) in nothing.stderr
    # An unset shell variable must not mean the working folder.
    assert ingest("").exit_code == 2


def test_a_root_among_the_recordings_is_not_ingested_again(cli, folder, tmp_path):
    write_generic(folder / "a.hdf5")
    (tmp_path / "link").symlink_to(folder)

    results = [
        cli("ingest", folder, "--root", tmp_path / "link", "--workers", "1", "--json") for _ in range(2)
    ]

    assert results[1].exit_code == 0
    assert [Path(each["file"]).name for each in results[1].json["files"]] == ["a.hdf5", "catalog.yaml"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ls", "rek"], "did you mean 'rec'"),
        (["episodes", "rek"], "did you mean 'rec'"),
        (["verify", "rek"], "did you mean 'rec'"),
        (["signals", "rek"], "did you mean 'rec'"),
        (["episodes", "--where", "sucess"], "did you mean 'success'"),
    ],
)
def test_unknown_names_are_explained(lake, folder, cli, arguments, message):
    lake.ingest(write_generic(folder / "a.hdf5"), "rec")

    result = cli(*arguments, "--root", lake.root)

    assert result.exit_code == 1
    assert message in result.stderr
