import json

import pytest

from tabero_lake import LakeError
from tabero_lake.safety.thresholds import load_thresholds
from tests.recorders.tabero import METRIC_ID

SCHEMA = {
    "schema_version": 1,
    "metric_id": METRIC_ID,
    "thresholds": {"bun": {"tau": 0.5}, "001": {"tau": 1e-3}},
}


def test_the_shipped_values_are_the_published_ones(real_data):
    file = real_data / "softvtbench" / "safety_thresholds.json"
    published = {asset: entry["tau"] for asset, entry in json.loads(file.read_text())["thresholds"].items()}
    assert len(published) == 10
    assert load_thresholds(file).tau == published
    assert load_thresholds("softvtbench-v1").tau == published


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", json.dumps(SCHEMA).encode()),
        ("t.json", json.dumps(SCHEMA, indent=1).replace("\n", "\r\n").encode("utf-8-sig")),
        ("t.json", json.dumps(SCHEMA).encode("utf-16")),
        ("t.json", b'{"Thresholds": {" bun ": {"TAU": "0.5"}, "001": 0.001}}'),
        ("t.txt", b'{"bun": 0.5, "001": 1e-3}'),
        ("t.YAML", b"# mine\n\nbun: 0.5\n001: 1e-3\n"),
    ],
)
def test_each_way_of_writing_thresholds_gives_the_same(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert load_thresholds(tmp_path / name).tau == {"bun": 0.5, "001": 0.001}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", json.dumps(SCHEMA | {"metric_id": "strain"}), "metric_id is 'strain'"),
        (
            "t.json",
            '{"metric": "raw metres", "thresholds": {"bun": 1}}',
            "'raw metres' and there is no metric_id",
        ),
        ("t.json", json.dumps(SCHEMA | {"schema_version": 2}), "schema_version is 2"),
        ("t.json", json.dumps({"metric_id": METRIC_ID, "bun": 1}), 'no "thresholds" entry'),
        ("t.json", '{"bun": -0.5}', "'bun' must be a finite number of 0 or more.*found -0.5"),
        ("t.json", '{"bun": "high"}', "'bun'.*found 'high'"),
        ("t.json", '{"bun": "0,5"}', "'bun'.*found '0,5'"),
        ("t.json", '{"bun": true}', "'bun'.*found True"),
        ("t.json", '{"bun": NaN}', "'bun'.*found nan"),
        ("t.json", '{"bun": 1e999}', "'bun'.*found inf"),
        ("t.json", '{"thresholds": {"bun": {"d_ref": 1}}}', "'bun' \\(\"tau\"\\).*found nothing"),
        ("t.json", '{"bun": 1, "bun": 2}', "'bun' is given twice"),
        ("t.json", '{"bun": 1, "Bun": 2}', "'bun' is given twice"),
        ("t.json", '{"bun": 1,\n "cake" 2}', "line 2, column 9"),
        ("t.json", "[0.5]", "expected assets with their thresholds"),
        ("t.json", "{}", "expected assets with their thresholds"),
        ("t.json", "[" * 200_000, "nested too deeply"),
        ("t.csv", "asset,tau\nbun,0.5", "expected JSON, or YAML"),
        ("t.yaml", "bun: 1\nbun: 2", "'bun' is given twice"),
        ("t.yaml", "bun: [1", "not valid YAML.*line 1"),
        ("t.yaml", "bun: !!python/object/apply:os.getcwd []", "'bun'.*found \\[\\]"),
        ("t.json", '{"caf\xe9": 1}', "save it as UTF-8"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_thresholds_are_refused_with_place_and_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content, encoding="latin-1")
    with pytest.raises(LakeError, match=f"{name}.*{cause}"):
        load_thresholds(tmp_path / name)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(LakeError, match="does not exist; name a file, or softvtbench-v1"):
        load_thresholds("softvtbench")
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(LakeError, match="larger than 16 MiB"):
        load_thresholds(tmp_path / "huge.json")
