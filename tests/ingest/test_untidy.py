"""Odd fields come back as they were, and every file and demo is accounted for."""

import errno
import fcntl
import os
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeWarning
from tests.ingest.oracle import (
    assert_episodes_match,
    assert_round_trip,
    assert_same,
    assert_verified,
    catalog,
    editing,
    statuses,
)
from tests.recorders import (
    Demo,
    read_demos,
    write_eden,
    write_generic,
    write_isaaclab,
    write_libero,
    write_tabero,
    write_ur5e,
)

ACTIONS = {"actions": np.arange(6.0).reshape(3, 2)}


def ragged(items, element):
    return np.fromiter(items, object, len(items)).astype(h5py.vlen_dtype(element))


def test_odd_fields_and_attributes(lake, folder):
    arrays = ACTIONS | {
        "one_more": np.arange(4),
        "long_stream": np.arange(90_000.0).reshape(-1, 3),
        "no_width": np.empty((3, 0)),
        "no_rows": np.empty((0, 5), "f4"),
        "scalar": np.float32(1.5),
        "text": "拿起",
        "texts": np.array(["a", "", "ü" * 999]),
        "latin1": np.array([b"caf\xe9", b"a\0b", b""]),
        "huge": np.array([2**64 - 1, 0, 2**53 + 1], "u8"),
        "big_endian": np.array([1.5, np.nan, -0.0], ">f8"),
        "extended": np.array([1, 2, 3], np.longdouble),
        "records": np.array([(1, 2.5)] * 3, [("id", "i2"), ("value", "f8")]),
        "jpeg": ragged([np.arange(size, dtype="u1") for size in (0, 5, 200)], np.dtype("u1")),
        "opaque": np.void(b"\0\xff\0"),
    }
    attrs = {
        "bytes": np.bytes_(b"caf\xe9"),
        "xml": "<a/>" * 500_000,
        "matrix": np.eye(3, dtype="f4"),
        "names": np.array([b"x", b"yy"]),
        "not_a_number": np.nan,
        "largest": np.uint64(2**64 - 1),
    }
    about = {"scalar": {"units": "days since 2000-01-01", "_FillValue": 1.5, "scale_factor": 3}}
    write_generic(
        folder / "a.hdf5", [Demo(arrays, attrs, about), ACTIONS], root_attrs={"by": np.bytes_(b"me")}
    )

    lake.ingest(folder)

    assert_episodes_match(lake["rec"])
    assert_verified(lake)
    assert lake["rec"].attrs(1)["/"] == {"by": b"me"}
    assert catalog(lake)["rec"].read()["scalar"].values[0] == 1.5
    assert not {"xml", "matrix"} & set(lake.episodes())


def test_hdf5_features_that_numpy_lacks(lake, folder):
    with editing(write_generic(folder / "a.hdf5", [ACTIONS])) as file:
        demo = file["data/demo_0"]
        demo["soft"], demo["hard"] = h5py.SoftLink("/data/demo_0/actions"), demo["actions"]
        demo.create_dataset("phase", data=[0, 1, 1], dtype=h5py.enum_dtype({"reach": 0, "grasp": 1}, "i1"))
        demo.create_dataset("vectors", (3,), np.dtype(("f4", (2,))))[...] = np.ones((3, 2))
        demo.create_dataset("unwritten", (3,), "f4", fillvalue=7)
        demo["time"], demo["nothing"] = np.arange(3.0), h5py.Empty("f4")
        demo["time"].make_scale("time")
        demo["actions"].dims[0].attach_scale(demo["time"])
        demo.attrs["nothing"] = h5py.Empty("f4")
        file["nothing"] = h5py.Empty("f4")

    lake.ingest(folder)

    episode = lake["rec"].episode(0)
    for name in ("actions", "soft", "hard"):
        assert_same(episode[name].values, ACTIONS["actions"])
    assert_same(episode["vectors"].values, np.ones((3, 2), "f4"))
    assert episode["unwritten"].values.tolist() == [7, 7, 7]
    assert episode["phase"].attrs["hdf5_enum"] == {"reach": 0, "grasp": 1}
    assert_verified(lake)


def test_npz_members_of_any_order_and_type(lake, folder):
    def add(number, demo):
        demo.arrays["transposed"] = np.arange(14.0).reshape(2, 7).T
        demo.arrays["dates"] = np.arange(7).astype("datetime64[ns]")
        demo.arrays["language_instruction"] = np.array("拿起")

    write_ur5e(folder, lengths=(7,), suffix=".npz", edit=add)

    lake.ingest(folder)

    assert_episodes_match(lake["rec"])
    assert_verified(lake)
    assert lake.episodes()["language"].tolist() == ["拿起"]


@pytest.mark.parametrize(
    "types", [("f4", "f8", "f8"), ("i8", "f4", "f8"), ("?", "u1", "u1"), ("u1", "i1", "i2")]
)
def test_mixed_types_are_widened(lake, folder, types):
    for number, kind in enumerate(types[:2]):
        lake.ingest(
            write_generic(folder / f"{number}.hdf5", [{"actions": np.array([0.1, 100]).astype(kind)}]), "rec"
        )

    assert_round_trip(lake, "rec")
    assert lake["rec"].dataset()["actions"].dtype == types[2]


@pytest.mark.parametrize("other", [np.array([2**53 + 1] * 3), np.array([b"a"] * 3)], ids=["huge", "text"])
def test_types_that_no_type_holds_are_refused_by_name(lake, folder, ingest, other):
    write_generic(
        folder / "a.hdf5", [ACTIONS | {"obs/x": values} for values in (np.ones(3), other, np.ones(3))]
    )

    result = ingest(folder)

    assert result.exit_code == 1
    assert "a.hdf5, demo_1: field obs/x is" in result.stdout
    assert lake.episodes()["source_demo"].tolist() == ["demo_0", "demo_2"]


@pytest.mark.parametrize(
    ("write", "field"),
    [
        (write_tabero, "obs/gripper_marker_motion"),
        (write_tabero, "states/articulation/robot/joint_position"),
        (write_libero, "obs/agentview_rgb"),
        (lambda folder, **options: write_isaaclab(folder / "a.hdf5", **options), "obs/eef_pos"),
        (lambda folder, **options: write_eden(folder / "a.npz", **options), "state/qpos"),
        (write_ur5e, "tcp_pose_ur"),
    ],
)
def test_a_demo_whose_known_fields_disagree_is_refused_alone(lake, folder, write, field):
    def shorten(number, demo):
        demo.arrays[field] = demo.arrays[field][: -1 if number == 1 else None]

    write(folder, lengths=(4, 6, 5), edit=shorten)

    with pytest.warns(LakeWarning, match=rf"(demo_1|episode_1.hdf5): field {field} .* 6 frames; found 5"):
        report = lake.ingest(folder)

    assert len(report.refused) == 1
    assert lake.episodes()["num_frames"].tolist() == [4, 5]


@pytest.mark.parametrize(
    "write",
    [
        write_tabero,
        write_libero,
        lambda folder, **options: write_isaaclab(folder / "a.hdf5", version=3, **options),
        lambda folder, **options: write_eden(folder / "a.npz", **options),
        write_ur5e,
    ],
)
def test_demos_of_no_frame_or_one_are_kept(lake, folder, write):
    def cut(number, demo):
        for path, values in demo.arrays.items():
            demo.arrays[path] = values if path.startswith("initial_state") else values[:number]

    write(folder, lengths=(4, 4, 4), edit=cut)

    assert lake.ingest(folder).refused == ()
    assert lake.episodes()["num_frames"].tolist() == [0, 1, 2]
    assert_verified(lake)


def test_success_however_it_is_spelled(lake, folder):
    labels = [np.bytes_(b"False"), "True", 0, np.array([True]), "", 0.5]
    write_generic(folder / "a.hdf5", [*(Demo(ACTIONS, {"success": label}) for label in labels), ACTIONS])

    with pytest.warns(LakeWarning, match=r"neither true nor false.*0\.5"):
        lake.ingest(folder)

    assert lake.episodes()["success"].tolist() == [False, True, False, True, pd.NA, pd.NA, pd.NA]
    assert lake.episodes(where="not success")["episode_index"].tolist() == [0, 2]
    assert lake["rec"].attrs(5)[""]["success"] == 0.5


def test_attributes_never_replace_built_in_columns(lake, folder):
    attrs = {"num_frames": 99, "collection": "theirs", "safe": True, "FPS": 3, "operator": np.bytes_(b"kim")}
    lake.ingest(write_generic(folder / "a.hdf5", [Demo(ACTIONS, attrs)], data_attrs={"total": 1234}))

    row = lake.episodes().iloc[0]
    assert (row["num_frames"], row["collection"], row["operator"]) == (3, "a", "kim")
    assert (row["attr_num_frames"], row["attr_collection"], row["attr_safe"]) == (99, "theirs", True)


def test_the_summary_accounts_for_every_file_and_demo(folder, ingest):
    write_generic(folder / "old.hdf5", [ACTIONS])
    ingest(folder)
    write_generic(folder / "no_suffix", [{"actions": np.ones(2)}, {}, {"actions": np.array([b"a"])}])
    write_generic(folder / "no_demos.hdf5", [])
    for junk in ("._old.hdf5", "manifest_0.jsonl", "crashed.npz.tmp.npz", "preview.mp4", "README"):
        (folder / junk).write_bytes(b"\0\5\x16\7")
    os.mkfifo(folder / "pipe")

    result = ingest(folder, "--json")

    files = {os.path.basename(each["file"]): each for each in result.json["files"]}  # noqa: PTH119
    assert sorted(files) == sorted(path.name for path in folder.iterdir())
    assert {name: each["status"] for name, each in files.items() if each["status"] != "skipped"} == {
        "old.hdf5": "unchanged",
        "no_suffix": "ingested",
    }
    assert [each["status"] for each in result.json["demos"]] == [
        "ingested",
        "skipped",
        "refused",
        "unchanged",
    ]
    for each in result.json["files"] + result.json["demos"]:
        assert each["reason"] or each["status"] in ("ingested", "unchanged")
    assert result.exit_code == 1


def test_junk_alone_does_not_fail_an_ingest(folder, ingest):
    write_generic(folder / "a.hdf5")
    (folder / "._a.hdf5").write_bytes(b"\0\5\x16\7")
    (folder / "loop").symlink_to(folder)

    result = ingest(folder)

    assert result.exit_code == 0
    assert "Files: 1 ingested, 0 unchanged, 1 skipped, 0 refused" in result.stdout


@pytest.mark.parametrize("suffix", [".hdf5", ".npz"])
def test_three_files_one_cut_in_half(lake, folder, ingest, suffix):
    paths = [
        write_eden(folder / f"{name}{suffix}", seed=seed, lengths=(4,)) for seed, name in enumerate("abc")
    ]
    paths[1].write_bytes(paths[1].read_bytes()[: paths[1].stat().st_size // 2])

    result = ingest(folder)

    assert result.exit_code == 1
    [line] = [line for line in result.stdout.splitlines() if line.startswith(f"Refused {paths[1]}")]
    assert "truncated" in line
    assert lake.episodes()["source_file"].tolist() == [str(paths[0]), str(paths[2])]


def test_a_96_byte_file_is_unreadable_and_one_without_demos_is_empty(folder, ingest):
    empty = write_generic(folder / "empty.hdf5", [])
    stub = folder / "stub.hdf5"
    stub.write_bytes(empty.read_bytes()[:96])

    unreadable, nothing = ingest(stub), ingest(empty)
    beside_a_good_one = ingest(empty, write_generic(folder / "good.hdf5"))

    assert (unreadable.exit_code, nothing.exit_code, beside_a_good_one.exit_code) == (1, 1, 0)
    assert "stub.hdf5: the file is truncated" in unreadable.stderr
    assert "empty.hdf5: the file is empty" in nothing.stderr
    assert f"Warning: {empty}: the file is empty" in beside_a_good_one.stderr


def test_damage_inside_one_array_refuses_only_its_demo(lake, folder, ingest):
    path = write_eden(folder / "a.hdf5", lengths=(4, 5, 6))
    with h5py.File(path) as file:
        offset = file["data/demo_1/obs/policy"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 4)
        file.write(b"\xff" * 16)

    result = ingest(folder)

    assert result.exit_code == 1
    assert "demo_1: field obs/policy is damaged" in result.stdout
    assert lake.episodes()["source_demo"].tolist() == ["demo_0", "demo_2"]
    assert_episodes_match(lake["rec"], list(read_demos(write_eden(path, lengths={0: 4, 2: 6})).values()))


def test_a_compression_filter_that_is_not_installed_is_named(folder, ingest):
    with editing(write_generic(folder / "a.hdf5", [ACTIONS])) as file:
        packed = file.create_dataset(
            "data/demo_0/x", (3,), "f4", compression=32001, allow_unknown_filter=True
        )
        packed.id.write_direct_chunk((0,), b"packed")

    assert "field x is compressed with HDF5 filter 32001" in ingest(folder).stderr


def test_a_filesystem_without_locks(lake, folder, monkeypatch):
    write_generic(folder / "a.hdf5")
    flock = fcntl.flock

    def without_locks(file, operation):
        if str(getattr(file, "name", "")).endswith(".hdf5"):
            raise OSError(errno.ENOSYS, "Function not implemented")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", without_locks)

    assert statuses(lake.ingest(folder).demos) == ["ingested"] * 2


@pytest.mark.parametrize("options", ["", "libver='latest', locking=False"])
def test_a_file_still_open_for_writing_is_in_use(folder, ingest, options):
    path = folder / "a.hdf5"
    script = f"import h5py, sys; f = h5py.File(sys.argv[1], 'w', {options}); f['data/demo_0/actions'] = [1]; "
    script += "f.flush(); print(flush=True); sys.stdin.read(); f.close()"

    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        during = ingest(path)

    assert (during.exit_code, ingest(path).exit_code) == (1, 0)
    assert "in use" in during.stderr


def test_a_file_that_the_caller_has_open_for_reading(lake, folder):
    with h5py.File(write_generic(folder / "a.hdf5")) as file:
        assert statuses(lake.ingest(folder).demos) == ["ingested"] * 2
        assert_verified(lake)
        assert file["data/demo_0/actions"][()].shape == (7, 7)


def test_spaces_and_chinese_characters_in_paths(tmp_path):
    source = tmp_path / "vepfs-C区 数据 [1]"
    write_tabero(source, lengths=(4,), language="拿起 糕点", videos=["agentview_rgb"])
    lake = Lake(tmp_path / "我的 湖", workers=1)

    name = lake.ingest(source).collection

    assert_round_trip(lake, name)
    assert_verified(lake)
    assert lake[name].episode(0)["video.agentview_rgb"].values.shape == (4, 32, 48, 3)


def test_names_that_are_not_utf8(lake, folder, ingest):
    with editing(write_generic(folder / os.fsdecode(b"caf\xe9.hdf5"), [ACTIONS])) as file:
        file["data/demo_0"].attrs[b"op\xe9rateur"] = 1
        file["data/demo_0"][b"dur\xe9e"] = np.arange(3)
    (folder / os.fsdecode(b"r\xe9sum\xe9.txt")).touch()

    assert ingest(folder).exit_code == 0
    assert [variable.values.tolist() for variable in lake["rec"].episode(0).values()][1] == [0, 1, 2]
    assert_verified(lake)


def test_a_short_instruction_then_a_long_one(lake, folder):
    texts = ["go", "把软的糕点轻轻地放到盘子上, s'il vous plaît " * 20]

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for number, text in enumerate(texts):
            lake.ingest(write_ur5e(folder, lengths={number: 3}, language=text, suffix=".npz"), "rec")
        joined, table = catalog(lake)["rec"].read(), catalog(lake)["rec.episodes"].read()

        assert joined["language_instruction"].values.tolist() == [texts[0]] * 3 + [texts[1]] * 3
    assert table["language"].tolist() == texts
