import io
import json
import warnings
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabero_lake import LakeError, LakeWarning
from tabero_lake.errors import Refusal
from tabero_lake.sources import tfrecord
from tests.formats.checks import assert_holds, fields_of, reasons
from tests.formats.writers import (
    TASKS,
    edit_json,
    encoded,
    example,
    framed,
    group,
    message,
    tensor,
    varint,
    write_rlds,
    write_shards,
)
from tests.ingest.oracle import assert_same, assert_verified

FIRST, SECOND = (f"toy-train.tfrecord-0000{number}-of-00002" for number in range(2))
quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def test_every_value_is_kept_and_pictures_stay_encoded(lake, tmp_path):
    written = write_rlds(tmp_path / "toy" / "1.0.0")

    lake.ingest(written.path)

    assert_holds(lake, written.episodes, "toy")
    table = lake.episodes()
    assert table[["source_demo", "language", "seed"]].to_numpy().tolist() == [
        [f"train_{number}", TASKS[0], -number] for number in range(3)
    ]
    assert table["fps"].isna().all() and table["success"].isna().all()
    assert_verified(lake)


def test_each_way_of_storing_a_feature(lake, folder):
    depth = np.linspace(0, 3, 24, dtype="<f4").reshape(2, 3, 4, 1)
    millimetres = (depth * 20_000).astype("u2")
    grid = np.arange(12, dtype="<i2").reshape(2, 2, 3)

    def sequence(node):
        return {"sequence": {"feature": node}}

    def pngs(pictures):
        return [row.tobytes() for row in encoded(pictures, "PNG")]

    steps = {
        "wide": tensor("uint64"),
        "packed": tensor("int16", 2, 3, encoding="zlib"),
        "free": tensor("int16", -1, -1, encoding="bytes"),
        "label": {"classLabel": {"numClasses": "3"}},
        "even": sequence(tensor("int32", 3)),
        "uneven": sequence(tensor("float32")),
        "action": group(move=tensor("float32", 2), grip=tensor("bool")),
        "depth": tensor("float32", 3, 4, 1, kind="image"),
        "depth_mm": tensor("uint16", 3, 4, 1, kind="image"),
    }
    lists = {
        "wide": np.array([-1, 2**62]),
        "packed": [zlib.compress(row.tobytes()) for row in grid],
        "free/shape": np.array([2, 3, 2, 3]),
        "free/value": [row.tobytes() for row in grid],
        "label": np.array([2, 0]),
        "even/ragged_flat_values": grid,
        "even/ragged_row_lengths_0": np.array([2, 2]),
        "uneven/ragged_flat_values": np.array([1.0, 2, 3]),
        "uneven/ragged_row_lengths_0": np.array([0, 3]),
        "action/move": np.array([1.0, 2, 3, 4]),
        "action/grip": np.array([0, 1]),
        "depth": pngs(depth.view("u1")),
        "depth_mm": pngs(millimetres[..., 0]),
        "undeclared": np.array([7]),
    }
    record = {f"steps/{key}": values for key, values in lists.items()} | {"label": [b"of the episode"]}
    write_shards(folder, steps, {"label": {"text": {}}}, {"val": [[record]]})

    lake.ingest(folder)

    [episode] = lake.select("rec")
    found = fields_of(episode)
    expected = {
        "wide": np.array([2**64 - 1, 2**62], "u8"),
        "packed": grid,
        "free": grid,
        "even": grid.astype("i4"),
    }
    expected |= {
        "depth": depth,
        "depth_mm": millimetres,
        "uneven/ragged_flat_values": np.array([1, 2, 3], "f4"),
    }
    expected |= {key: lists[key] for key in ("label", "uneven/ragged_row_lengths_0", "undeclared")}
    for path, values in expected.items():
        assert_same(found[path], values, path)
    assert found["episode:label"] == "of the episode"
    assert episode["signal.action"].tolist() == [[0, 1, 2], [1, 3, 4]]
    assert_verified(lake)


@pytest.mark.parametrize(
    ("damage", "cause", "kept"),
    [
        (
            lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
            "train_0: its record does not match its checksum",
            [1, 2],
        ),
        (lambda data: data[:-5], "is truncated", [0, 2]),
        (lambda data: bytes(len(data)), "no valid record at byte 0", [2]),
    ],
)
def test_a_bad_record_is_refused_and_the_others_are_taken(lake, folder, damage, cause, kept):
    written = write_rlds(folder)
    (folder / FIRST).write_bytes(damage((folder / FIRST).read_bytes()))

    with pytest.warns(LakeWarning):
        report = lake.ingest(folder)

    assert cause in reasons(report.refused)
    assert_holds(lake, [written.episodes[number] for number in kept])


def test_a_shard_that_comes_later_renames_no_episode(lake, folder, tmp_path):
    written = write_rlds(folder)
    (folder / FIRST).rename(tmp_path / "late")
    with pytest.warns(LakeWarning, match=f"shards are missing .{FIRST}"):
        lake.ingest(folder)

    (tmp_path / "late").rename(folder / FIRST)
    lake.ingest(folder)

    assert lake.episodes()["source_demo"].tolist() == ["train_2", "train_0", "train_1"]
    assert_holds(lake, [written.episodes[number] for number in (2, 0, 1)])


def test_wrong_counts_lose_no_episode(lake, folder):
    written = write_rlds(folder)
    edit_json(folder / "dataset_info.json", lambda info: info["splits"][0].update(shardLengths=["1", "1"]))

    with pytest.warns(LakeWarning, match="more episodes than dataset_info.json declares"):
        lake.ingest(folder)

    assert_holds(lake, written.episodes)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.ones(5), "do not make items"),
        (np.ones(6), "has 3 steps, and the others 2"),
        (np.ones(4, int), "not of the declared type"),
        ([b"ab", b"cd"], "not stored as float32"),
    ],
)
def test_a_record_that_is_not_as_declared_is_refused(lake, folder, values, cause):
    steps = {"done": tensor("bool"), "first": tensor("bool"), "move": tensor("float32", 2)}
    good = {"steps/done": np.array([0, 1]), "steps/first": np.array([1, 0]), "steps/move": np.ones(4)}
    write_shards(folder, steps, {}, {"train": [[good, good | {"steps/move": values}]]})

    with pytest.warns(LakeWarning):
        report = lake.ingest(folder)

    assert report.episodes == 1 and cause in reasons(report.refused)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fileFormat": "array_record"}, "only tfrecord"),
        ({"splits": [{"name": "train", "shardLengths": [str(10**12)]}]}, "limit of 10,000,000 episodes"),
        ({"name": "../toy"}, "outside the dataset"),
    ],
)
def test_a_dataset_that_cannot_be_read_says_why(lake, folder, change, cause):
    write_rlds(folder, lengths=(2,))
    edit_json(folder / "dataset_info.json", lambda info: info.update(change))

    with pytest.raises(LakeError, match=cause):
        lake.ingest(folder)


def parsed(data):
    found = []
    for record in tfrecord.records(io.BytesIO(data), len(data)):
        features = tfrecord.features(tfrecord.checked(record))
        found.append({key: tfrecord.values(part.whole()) for key, part in features.items()})
    return found


LISTS = st.dictionaries(
    st.text(max_size=5),
    st.lists(st.binary(max_size=200), max_size=4)
    | st.lists(st.binary(min_size=2, max_size=3), max_size=6)
    | st.lists(st.integers(-(2**63), 2**63 - 1), max_size=6).map(lambda items: np.array(items, "i8"))
    | st.lists(st.floats(width=32), max_size=6).map(lambda items: np.array(items, "f4")),
    max_size=4,
)


@quick
@given(LISTS)
def test_the_parser_returns_what_was_encoded(lists):
    [found] = parsed(framed(example(lists)))

    assert list(found) == list(lists)
    for key, values in lists.items():
        assert found[key] == values if isinstance(values, list) else found[key].tobytes() == values.tobytes()


def test_numbers_may_come_one_by_one():
    assert tfrecord.values(message(3, b"\x08" + varint(-2) + b"\x08" + varint(300))).tolist() == [-2, 300]
    assert tfrecord.values(message(2, (b"\x0d" + np.float32(1.5).tobytes()) * 2)).tolist() == [1.5, 1.5]


def test_fuzzed_bytes_are_refused_or_parsed_and_never_pass_a_checksum():
    random = np.random.default_rng(0)
    payload = example({"a": np.array([1, -1, 300]), "b": np.ones(3), "c": [b"", b"\xff" * 130]})
    whole, survivors = framed(payload), 0

    def mutated(data):
        at = random.integers(len(data))
        return data[:at] + random.bytes(random.integers(4)) + data[at + random.integers(4) :]

    for _ in range(3000):
        if (damaged := mutated(whole)) != whole:
            with pytest.raises(Refusal):
                parsed(damaged)
        # With valid checksums the damage reaches the message, and any other exception fails the test.
        with suppress(Refusal):
            survivors += len(parsed(framed(mutated(mutated(payload)))))
    assert 0 < survivors < 3000


def test_the_keys_of_an_action_are_its_labels_and_codes_an_instruction(lake, folder, tmp_path):
    steps = {
        "action": group(world_vector=tensor("float32", 2), open=tensor("bool")),
        "observation": group(instruction=tensor("int32", 16)),
    }
    codes = np.frombuffer("pousse à côté".encode().ljust(16, b"\0"), "u1")
    lists = {"steps/action/world_vector": np.ones(2), "steps/action/open": np.ones(1, int)}
    write_shards(folder, steps, {}, {"train": [[lists | {"steps/observation/instruction": codes}]]})
    lake.ingest(folder)
    assert lake.episodes("rec")["language"].tolist() == ["pousse à côté"]
    with warnings.catch_warnings(action="ignore"):
        info = lake.export_lerobot("rec", tmp_path / "out", fps=10).path / "meta/info.json"
    assert json.loads(info.read_text())["features"]["action"]["names"] == [
        "open",
        "world_vector_0",
        "world_vector_1",
    ]


def packed(*runs):
    return b"".join(message(1, run) for run in runs)


# A quiet NaN with a payload, a negative zero, the smallest subnormal and an infinity.
ODD_FLOATS = np.array([0x7FC00123, 0x80000000, 1, 0xFF800000], "<u4").tobytes()


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (message(2, packed(ODD_FLOATS)), None),
        (message(2, packed(ODD_FLOATS[:4], ODD_FLOATS[4:])), None),
        (message(2, packed(ODD_FLOATS[:8])) + message(2, packed(ODD_FLOATS[8:])), None),
        (message(2, packed(ODD_FLOATS[:12]) + b"\x0d" + ODD_FLOATS[12:]), None),
        (message(2, packed(ODD_FLOATS + b"\0")), "not a whole list"),
        (message(2, packed(ODD_FLOATS)[:-4]), "not a whole list"),
        (message(2, packed(ODD_FLOATS)) + message(3, packed(b"\1")), "not one list"),
    ],
)
def test_floats_keep_their_bits_however_they_are_packed(lake, folder, stored, cause):
    write_shards(folder, {"move": tensor("float32", 2)}, {}, {"train": [[{}, {}]]})
    # The values may come before their key.
    other = message(1, message(1, message(2, stored) + message(1, b"steps/move")))
    (shard,) = folder.glob("*.tfrecord*")
    shard.write_bytes(framed(example({"steps/move": np.ones(6)})) + framed(other))

    with warnings.catch_warnings(action="ignore"):
        report = lake.ingest(folder)

    found = [episode["move"].tobytes() for episode in lake.select("rec")]
    assert found == [np.ones(6, "f4").tobytes(), *[ODD_FLOATS] * (not cause)]
    assert cause in reasons(report.refused) if cause else not report.refused
