import pytest

from tabero_lake import Lake
from tests.recorders import write_isaaclab, write_tabero


@pytest.fixture(scope="package")
def markup():
    return '</td></table><script>document.title = "ran"</script><img src=x onerror=alert(1)> $\\bad{$ & {{ 7*7 }}'


@pytest.fixture(scope="package")
def judged(tmp_path_factory, markup):
    """Four soft demos (safe, unsafe, a safe failure, and worse with a stale count) and two without FEM."""
    folder = tmp_path_factory.mktemp("judged")
    soft = write_tabero(
        folder / "soft",
        lengths=(20, 30, 8, 9),
        peaks=(0.4, 1.2, 0.6, 2),
        success=(1, 1, 0, 1),
        language=markup,
        videos=["agentview_rgb"],
        edit=lambda number, demo: demo.attrs.update({"num_samples": "<b>5"} if number == 3 else {}),
    )
    lake = Lake(folder / "root", workers=1)
    lake.ingest(soft, name="soft")
    lake.ingest(write_isaaclab(folder / "stack.hdf5"), name="stack")
    lake.safety(thresholds={"soft_pastry005": 0.8})
    lake.audit()
    return lake
