"""`verify --sources` must notice every kind of difference."""

import numpy as np
import pytest

from tabero_lake.ingest import write
from tests.ingest.oracle import editing
from tests.recorders import Demo, write_eden, write_generic


def recording(folder):
    demo = Demo({"actions": np.zeros((3, 2)), "obs/word": np.array([b"a", b"b"])}, {"operator": "kim"})
    return write_generic(folder / "a.hdf5", [demo, demo], masks={"train": [0]}, data_attrs={"total": 6})


def replace(group, name, values):
    del group[name]
    group[name] = values


CHANGES = {
    "a value": (
        lambda demo: demo["actions"].__setitem__((2, 1), 1e-300),
        "demo_1: field actions differs at row 2",
    ),
    "the sign of zero": (lambda demo: demo["actions"].__setitem__((1, 0), -0.0), "differs at row 1"),
    "a text": (lambda demo: demo["obs/word"].__setitem__(1, b"c"), "field obs/word differs at row 1"),
    "a type": (lambda demo: replace(demo, "actions", np.zeros((3, 2), "f4")), "float32"),
    "a length": (lambda demo: replace(demo, "actions", np.zeros((4, 2))), "(4, 2)"),
    "a new field": (lambda demo: demo.__setitem__("extra", 1), "extra is only in the recording"),
    "a lost field": (lambda demo: demo.__delitem__("obs/word"), "obs/word is only in the lake"),
    "an attribute": (lambda demo: demo.attrs.__setitem__("operator", "HDF5"), "attribute 'operator'"),
    "a lost attribute": (lambda demo: demo.attrs.__delitem__("operator"), "attribute 'operator'"),
    "a file's attribute": (lambda demo: demo.parent.attrs.__setitem__("total", 7), "attribute 'total'"),
    "a mask": (lambda demo: replace(demo.file, "mask/train", [b"demo_1"]), "/mask/train"),
    "a new mask": (lambda demo: demo.file.__setitem__("mask/valid", [b"demo_1"]), "/mask/valid"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_difference_is_an_error(lake, folder, cli, change):
    edit, message = CHANGES[change]
    lake.ingest(path := recording(folder))
    with editing(path) as file:
        edit(file["data/demo_1"])

    plain, full = (
        cli("verify", *flag, "--root", lake.root, "--workers", "1") for flag in ([], ["--sources"])
    )

    assert (plain.exit_code, full.exit_code) == (0, 1)
    assert message in full.stdout


def test_a_changed_setting_in_an_npz_is_an_error(lake, folder):
    lake.ingest(path := write_eden(folder / "a.npz", lengths=(3,)))
    with np.load(path) as archive:
        members = dict(archive)
    np.savez(path, **members | {"__meta__env_cfg": np.frombuffer(b"{}", "u1")})

    [problem] = lake.verify(sources=True).problems

    assert "env_cfg" in problem.message


def test_a_fault_of_the_writer_is_found_although_the_checksums_hold(lake, folder, monkeypatch):
    def reversing(spec, blocks, kept, encode=write.encode_blocks):
        return encode(spec, [(at, rows[::-1]) for at, rows in blocks], kept)

    monkeypatch.setattr(write, "encode_blocks", reversing)
    lake.ingest(write_generic(folder / "a.hdf5"))

    assert lake.verify().ok
    assert not lake.verify(sources=True).ok


def test_what_cannot_be_compared_is_a_warning(lake, folder):
    lake.ingest(path := recording(folder))
    with editing(path) as file:
        del file["data/demo_0"]
    partly = lake.verify(sources=True)
    path.unlink()
    gone = lake.verify(sources=True)

    assert (partly.ok, partly.episodes_compared, partly.problems[0].episodes) == (True, 1, (0,))
    assert (gone.ok, gone.episodes_compared, gone.problems[0].episodes) == (True, 0, (0, 1))


def test_demos_that_the_lake_lacks_are_a_warning(lake, folder):
    lake.ingest(path := recording(folder))
    with editing(path) as file:
        file["data/demo_7/actions"] = np.ones((2, 2))

    [problem] = lake.verify(sources=True).problems

    assert problem.severity == "warning"
    assert "demo_7" in problem.message
