"""verify covers derived arrays, caches, frozen sets and runs."""

import shutil

import pytest

from tabero_lake import Lake
from tests.ingest.oracle import doubled
from tests.recorders import write_tabero
from tests.resilience.test_damage import damage
from tests.rollouts.made import write_v1

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    """The set "v1" alone holds the first version of "soft"."""
    folder = tmp_path_factory.mktemp("results")
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_tabero(folder / "soft", lengths=(4, 5), videos=["agentview_rgb"]), "soft")
    lake.select("soft").freeze("v1")
    lake.drop("soft", where="episode_index = 0")
    lake.select("soft").map(doubled, store=True)
    lake.cache("soft", image_size=16)
    lake.rollouts(write_v1(folder / "run"), "touch")
    lake.gc(older_than=0)
    assert lake.verify().problems == ()
    return folder / "root"


@pytest.mark.parametrize("how", ["missing", "corrupt"])
@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("soft/*/derived.twice.zarr/derived.twice/c.*", "soft"),
        ("soft/*/cache.*/*/*.jpegs", "soft"),
        ("soft/*/videos/0/*", "v1"),
        ("_sets/v1/*/episodes.parquet", "v1"),
        ("_runs/touch/*/rollouts.parquet", "touch"),
        ("_runs/touch/*/attempts.json.gz", "touch"),
    ],
)
def test_verify_names_the_file_and_what_needs_it(intact, tmp_path, pattern, name, how):
    lake = Lake(shutil.copytree(intact, tmp_path / "root"), workers=1)
    file = damage(tmp_path / "root", pattern, how)

    for result in (lake.verify(), lake.verify(name)):
        assert {problem.name for problem in result.problems} == {name}
        assert (result.ok, result.problems[0].file) == (False, str(file))


def test_verify_reads_the_logs_of_a_run(intact, tmp_path):
    lake = Lake(shutil.copytree(intact, tmp_path / "root"), workers=1)
    first, second, *_ = sorted((tmp_path / "root").glob("lake/_runs/touch/*/logs/*"))
    first.write_bytes(second.read_bytes())
    second.write_bytes(second.read_bytes()[:-9])

    assert sorted(each.file for each in lake.verify("touch").problems) == [str(first), str(second)]
