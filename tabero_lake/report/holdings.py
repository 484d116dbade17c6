"""What each collection holds, as the report and the notebook displays list it."""

from typing import Any

import pandas as pd

from tabero_lake.episodes.rates import TASK_KEYS, with_task_wording


def holdings(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A summary of each collection in an episode table, which may be joined with results."""
    return [_summary(str(name), rows) for name, rows in table.groupby("collection", sort=False)]


def _summary(name: str, rows: pd.DataFrame) -> dict[str, Any]:
    seconds = (rows["num_frames"] / rows["fps"]).astype(float).sum(skipna=False)
    judged = "safe" in rows and rows["safe"].notna().any()
    audited = "audit_errors" in rows and rows["audit_errors"].notna().any()
    return {
        "name": name,
        "formats": ", ".join(rows["source_format"].unique()),
        "episodes": len(rows),
        "frames": int(rows["num_frames"].sum()),
        "duration": None if pd.isna(seconds) else _duration(seconds),
        "tasks": len(with_task_wording(rows).drop_duplicates(TASK_KEYS)),
        "files": rows["source_file"].nunique(),
        "success": int(rows["success"].sum()) if rows["success"].notna().any() else None,
        "safe_success": int(rows["safe_success"].sum()) if judged else None,
        "faulty": int((rows["audit_errors"] > 0).sum()) if audited else None,
    }


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
