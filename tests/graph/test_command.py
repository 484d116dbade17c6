"""The `graph` command and the stored graph."""

import intake
import numpy as np
import pytest

from tabero_lake import Lake, LakeError
from tabero_lake.graph import load_npz
from tests.graph.made import assert_same, libero_demos
from tests.graph.oracle import assert_matches
from tests.recorders import write_isaaclab, write_libero


@pytest.fixture
def graph(cli, suites_root):
    return lambda *args: cli("graph", "--root", suites_root, "--workers", "1", *args)


@pytest.fixture
def lake(suites_root):
    return Lake(suites_root, workers=1)


def test_lake_catalog_and_files_hold_the_same_graph(graph, lake, suites_root, suite_files, tmp_path):
    result = graph("--out", tmp_path / "图 out")
    assert result.exit_code == 0, result.stderr
    stored = lake.graph().load()
    assert_matches(stored, libero_demos(suite_files))
    assert_same(stored, load_npz(tmp_path / "图 out"))
    assert not stored.stale

    catalog = intake.open_catalog(str(suites_root / "catalog.yaml"))
    for part in ("nodes", "edges"):
        dataset = catalog[f"graph.{part}"].read()
        for name, array in vars(getattr(stored, part)).items():
            assert dataset[name].values.tolist() == array.tolist()
            assert array.dtype.kind == "U" or dataset[name].dtype == array.dtype

    siblings = np.count_nonzero(stored.edges.rel == 10)
    line = next(line for line in result.stdout.splitlines() if line.startswith("sibling"))
    assert line.split()[:3] == ["sibling", str(siblings), f"{siblings / len(stored.nodes):.2f}"]
    assert "exact, recall 1.000" in line


def test_constants_are_options_and_are_stored(graph, lake, suite_files):
    constants = {"coarsen": 3, "k_sibling": 2, "k_align": 1, "nbins_align": 4, "kernel_bw": 0.3}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in constants.items()]
    summary = graph("--json", "--name", "fine", "--dilations", "1,3", "--grip-open-thr=0.03", *flags).json
    assert summary["constants"] == constants | {"dilations": [1, 3], "grip_open_thr": 0.03}
    stored = lake.graph("fine")
    assert vars(stored.constants) == summary["constants"] | {"dilations": (1, 3)}
    assert_matches(stored, libero_demos(suite_files), dilations=(1, 3), **constants)
    assert stored.summary["relations"]["align"] == summary["relations"]["align"]


@pytest.mark.parametrize(
    ("args", "tasks"),
    [
        (["--suite", "long"], slice(2)),
        (["--suite", "LIBERO_goal"], slice(2, 3)),
        (["--suite", "goal", "--suite", "long"], slice(3)),
        (["libero", "--suite", "long", "--where", "language like 's%' or language like 'p%'"], slice(1, 2)),
    ],
)
def test_suites_and_conditions_select(graph, lake, suite_files, args, tasks):
    assert graph(*args).exit_code == 0
    assert_matches(lake.graph(), libero_demos(suite_files[tasks]))


def test_a_graph_for_each_suite(graph, lake, suite_files, tmp_path):
    lake.ingest(write_isaaclab(tmp_path / "stack.hdf5"))
    result = graph("--per-suite", "--out", tmp_path / "out", "--json")
    assert list(result.json["graphs"]) == ["libero_10", "libero_goal"]
    assert "2 of the selected episodes record no suite" in result.stderr
    for suite, files in {"libero_10": suite_files[:2], "libero_goal": suite_files[2:]}.items():
        assert_matches(lake.graph(f"graph_{suite}"), libero_demos(files))
        assert_same(lake.graph(f"graph_{suite}"), load_npz(tmp_path / "out" / suite))


def test_a_stale_graph_answers_nothing_until_it_is_built_again(lake, tmp_path):
    lake.build_graph(out=tmp_path / "out")
    lake.ingest(write_libero(tmp_path / "more", seed=9, image_size=None), name="libero")
    assert lake.graph().stale
    with pytest.raises(LakeError, match="allow_stale=True"):
        lake.graph().locate(np.zeros((1, 7)))
    assert lake.graph(allow_stale=True).summary["demos"] == 6
    lake.build_graph(out=tmp_path / "out")
    assert not lake.graph().stale
    assert lake.graph().summary["demos"] == load_npz(tmp_path / "out").summary["demos"] == 8


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--suite", "object"], "(libero_object); their suites are libero_10, libero_goal"),
        (["liberi"], "liberi"),
        (["--where", "num_frame > 3"], "num_frame"),
        (["--where", "num_frames > 999"], "num_frames > 999"),
        (["--coarsen", "0"], "coarsen must be"),
        (["--dilations", "1;2"], "expected whole numbers"),
        (["--name", "../up"], "../up"),
        (["--out", __file__], "is a file"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(graph, suites_root, args, message):
    before = (suites_root / "catalog.yaml").read_bytes()
    result = graph(*args)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert (suites_root / "catalog.yaml").read_bytes() == before


def test_an_unknown_or_damaged_graph_is_refused(lake, suites_root):
    lake.build_graph()
    with pytest.raises(LakeError, match="grahp"):
        lake.graph("grahp")
    [shard] = [path for path in suites_root.rglob("*") if path.is_file() and "/a_raw/c" in path.as_posix()]
    shard.unlink()
    with pytest.raises(LakeError, match="a_raw"):
        lake.graph()
