import pytest

from tabero_lake import Lake


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


@pytest.fixture
def ingested(lake, tmp_path):
    """Ingests messages as one MCAP file, and gives its episodes."""
    from tests.logs.writers import write_mcap

    def ingest(messages, encoding="cdr", **options):
        lake.ingest(write_mcap(tmp_path / "log", messages, encoding), "log", **options)
        assert lake.verify(sources=True).problems == ()
        return list(lake.select("log"))

    return ingest
