"""What the store is told of recorders and jobs. Workers unpickle it, so the jobs are imported on use."""

from typing import Any

from tabero_lake.ingest.reread import reread
from tabero_lake.model.views import OF_VIEW
from tabero_lake.sources.adapters import RULES_VERSION
from tabero_lake.store.snapshot import Rules


def _completed(table: Any) -> Any:
    """Success may have been corrected since an episode was judged."""
    if "safe" not in table:
        return table
    return table.assign(safe_success=(table["success"] & table["safe"]).where(table["safety_rule"].notna()))


def _duplicates(tables: dict[str, Any], opened: Any) -> dict[str, Any]:
    from tabero_lake.audit.duplicates import across

    return across(tables)


def _ranks(tables: dict[str, Any], opened: Any) -> dict[str, Any]:
    from tabero_lake.scoring.staleness import without_outdated

    return without_outdated(tables, opened)


def _show_set(job: Any, state: Any, name: str) -> None:
    from tabero_lake.episodes.stock import show_set

    show_set(job, state, name)


_RELATED = {"audit": _duplicates, "score": _ranks, OF_VIEW + "score": _ranks}
RULES = Rules(RULES_VERSION, reread, _completed, _RELATED, _show_set)
