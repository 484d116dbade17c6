"""The output of policy evaluations: SoftVTBench's two formats, and a plain table from any other benchmark."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tabero_lake.errors import LakeError
from tabero_lake.model.attempts import IN_DISTRIBUTION, Attempt, Found, Problem
from tabero_lake.physics.deformation import METRIC_ID
from tabero_lake.runtime import cells
from tabero_lake.runtime.sheets import MAX_MIB, folded, read_sheet

V1, V2, TABLE = "softvtbench-v0.1", "softvtbench-v0.2", "table"
TASKS_PER_SUITE = {V1: 10, V2: 10}
# The per-step series that are also signals.
STEP_SIGNALS = {
    "signal.deformation": "fem_deformation_rms",
    "signal.squeeze": "squeeze_meas",
    "signal.action": "action",
}
# v0.2 names no asset, and both of its soft suites give each task the same one.
_V2_ASSETS = (
    *("pastry001", "pastry002", "pastry003", "stw_cube_hq", "pastry005"),
    *("stw_cylinder_hq", "pastry011", "stw_cuboid_hq", "stw_sphere_hq", "pastry010"),
)
_V1_LOG = re.compile(r"(?P<suite>.+)_task(?P<task>\d+)/episode_(?P<episode>\d+)")
_TOTALS = {"total", "totals", "overall", "sum", "mean", "average"}  # in front of a row that is no episode
_ALIASES = {"task": ("task_id", "task"), "episode": ("episode", "episode_id", "episode_index", "trial")}


def read_evaluation(path: Path, found: Found, encoding: str | None = None) -> None:
    if not path.exists():
        raise LakeError(f"{path} does not exist")
    before = len(found.attempts) + len(found.problems)
    if path.is_file() and path.name == "summary.csv" and (path.parent / "debug").is_dir():
        _read_v1(path.parent, found)
    elif path.is_file() and path.suffix.lower() == ".jsonl":
        _read_v2(path, found)
    elif path.is_file():
        _read_table(path, encoding, found)
    else:
        for folder in sorted(
            {file.parent for name in ("results.jsonl", "run_args.json") for file in path.rglob(name)}
        ):
            _read_v2(folder / "results.jsonl", found)
        logged = {file.parents[1] for file in path.rglob("debug/*_task*")}
        for folder in sorted(logged | {file.parent for file in path.rglob("summary.csv")}):
            _read_v1(folder, found)
    if len(found.attempts) + len(found.problems) == before:
        raise LakeError(
            f"{path} holds no rollouts: expected task*/results.jsonl, or summary.csv with debug/, or a table with "
            "a row for each episode and a column `success`"
        )


def steps(data: bytes) -> tuple[list[tuple[int, dict[str, Any]]], list[int]]:
    """The JSON objects of a log with their line numbers, and the numbers of the lines that hold none."""
    good, bad = [], []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if line.strip():
                good.append((number, {**json.loads(line)}))
        except (ValueError, TypeError, RecursionError):
            bad.append(number)
    return good, bad


def scenes(row: Mapping[str, Any]) -> set[tuple[str, bool, str]]:
    """A demo and a rollout are of one task if they share one. Demos say `libero_object` for `object_soft`."""
    suite, asset = str(row.get("suite") or "").lower(), str(row.get("asset") or row.get("asset_name") or "")
    soft = (
        suite.endswith("soft") or row.get("version") == V1 or (bool(asset) and not asset.startswith("rigid"))
    )
    untold = row.get("version") == TABLE and not asset and not suite.endswith(("soft", "rigid"))
    family = re.sub(r"^libero_|[_-](soft|rigid)$", "", suite)
    return {(family, kind, _key(row["task"])) for kind in ((True, False) if untold else (soft,))}


def _lines(file: Path, found: Found) -> list[tuple[int, dict[str, Any]]]:
    if file.stat().st_size > MAX_MIB * 2**20:
        raise LakeError(f"{file} is past the limit of {MAX_MIB} MiB for a log")
    good, bad = steps(file.read_bytes())
    found.problems += [Problem("cut or malformed line", f"{file}, line {number}") for number in bad]
    return good


def _settings(file: Path, found: Found) -> dict[str, Any]:
    try:
        return {**json.loads(file.read_bytes())} if file.is_file() else {}
    except (ValueError, TypeError, RecursionError):
        found.problems.append(Problem("unreadable file", str(file)))
        return {}


def _read_v2(file: Path, found: Found) -> None:
    lines = _lines(file, found) if file.is_file() else []
    if not lines:
        found.problems.append(Problem("task without results", str(file.parent)))
    arguments = {
        f"run_{name}": value for name, value in _settings(file.with_name("run_args.json"), found).items()
    }
    summary = _settings(file.with_name("summary.json"), found)
    if summary.get("metric_id", METRIC_ID) != METRIC_ID:
        raise LakeError(
            f"{file.with_name('summary.json')} measures {summary['metric_id']!r:.80}, and not {METRIC_ID}"
        )
    if summary.get("episodes", len(lines)) != len(lines):
        found.problems.append(
            Problem("count unlike its summary", f"{file}: {len(lines)} of {summary['episodes']}")
        )
    for number, line in lines:
        task, peak, place = line.get("task_id"), line.get("d_peak"), f"{file}, line {number}"
        typed = isinstance(line.get("success"), bool) and isinstance(peak, int | float | None)
        if not (typed and isinstance(task, int) and line.get("episode") is not None):
            found.problems.append(Problem("cut or malformed line", place))
            continue
        receipt = file.parent / "episode_receipts" / Path(str(line.get("episode_receipt"))).name
        if receipt.parent.is_dir() and line.get("episode_receipt"):
            held = hashlib.sha256(receipt.read_bytes()).hexdigest() if receipt.is_file() else ""
            if not (held and held.startswith(str(line.get("episode_receipt_sha256") or ""))):
                found.problems.append(Problem("missing or altered receipt", place))
        soft = str(line.get("suite")).endswith("_soft") and task in range(len(_V2_ASSETS))
        known = {
            "version": V2,
            "task": str(task),
            "episode": str(line["episode"]),
            "demo": str(line["episode"]),
        }
        defaults = {"condition": IN_DISTRIBUTION, "asset": f"soft_{_V2_ASSETS[task]}" if soft else None}
        ood = line.pop("ood") if isinstance(line.get("ood"), dict) else {}
        shifts = {f"ood_{name.removeprefix('ood_')}": value for name, value in ood.items()}
        found.attempts.append(Attempt(defaults | line | shifts | arguments | known, place))


def _read_v1(folder: Path, found: Found) -> None:
    logs: dict[tuple[int, int], list[Path]] = defaultdict(list)
    suites = set()
    # Attempts that were set aside come first, and the others in the order of their time.
    for file in sorted(
        folder.glob("debug/**/forces.jsonl"), key=lambda file: (not _set_aside(file), file.parts[-3:])
    ):
        if match := _V1_LOG.match(file.relative_to(folder / "debug").as_posix()):
            logs[int(match["task"]), int(match["episode"])].append(file)
            suites.add(match["suite"])
    if len(suites) > 1:
        raise LakeError(
            f"{folder} mixes the suites {', '.join(sorted(suites))}, which its summary cannot tell apart"
        )
    summaries = _v1_rows(folder / "summary.csv")
    online = _v1_rows(folder / "metrics_online" / "episodes.csv")
    for key in sorted({*logs, *summaries}):
        scored, rows = (online.get(key) or [{}])[-1], summaries.get(key) or [{}]
        common = {"version": V1, "suite": min(suites, default=None), "task": str(key[0]), "task_id": key[0]}
        common |= {"episode": str(key[1]), "condition": IN_DISTRIBUTION}
        own = logs.get(key, [])
        latest = own.pop() if own and not _set_aside(own[-1]) else None
        found.attempts += [Attempt(common | _from_log(log, found), str(log), log) for log in own]
        found.attempts += [
            Attempt(common | _from_summary(row), str(folder / "summary.csv")) for row in rows[:-1]
        ]
        fields = (
            common | {"d_peak": scored.get("d_peak"), "asset": scored.get("asset")} | _from_summary(rows[-1])
        )
        fields |= {f"online_{name}": value for name, value in scored.items()}
        fields |= _from_log(latest, found) if latest else {}
        source = str(latest or folder / "summary.csv")
        other = scored.get("goal_success", fields.get("last_success_now"))
        if other is not None and bool(other) != fields.get("success", False):
            rule = "summaries that disagree; summary.csv's rule is used: 8 steps in a row, and a crash is unknown"
            found.problems.append(Problem(rule, f"task {key[0]} episode {key[1]}"))
        if latest or rows[-1]:
            found.attempts.append(Attempt(fields, source, latest))


def _set_aside(file: Path) -> bool:
    return ".incomplete_" in file.as_posix().rpartition("/debug/")[2]


def _from_summary(row: dict[str, Any]) -> dict[str, Any]:
    """A crash is 0 of 0."""
    fields = {name: value for name, value in row.items() if name not in ("task", "episode", "success")}
    fields |= {"success": bool(row["success"])} if row.get("total") and row.get("success") is not None else {}
    return fields | {
        name: row[old] for name, old in (("demo", "demo_key"), ("asset", "asset_name")) if row.get(old)
    }


def _from_log(file: Path, found: Found) -> dict[str, Any]:
    lines = [line for _, line in _lines(file, found)]

    def last(name: str) -> Any:
        return next((line[name] for line in reversed(lines) if line.get(name) is not None), None)

    fields = {"steps": len(lines), "last_success_now": last("success_now")}
    fields |= {"asset": asset} if (asset := last("fem_deformation_asset")) else {}
    if last("fem_deformation_metric_id") not in (None, METRIC_ID):
        found.problems.append(Problem("deformation in another metric, so no d_peak", str(file)))
        return fields | {"d_peak": None}
    measured = [value for line in lines if isinstance(value := line.get("fem_deformation_rms"), int | float)]
    if not np.isfinite(measured).all():
        found.problems.append(Problem("non-finite deformation, skipped as the benchmark does", str(file)))
    return fields | {"d_peak": max(filter(math.isfinite, measured), default=None)}


def _v1_rows(file: Path) -> dict[tuple[int, int], list[dict[str, Any]]]:
    """By task and episode. The row `overall` has neither."""
    rows = defaultdict(list)
    for _, row in _typed_rows(file, "episode", None) if file.is_file() else ():
        task, episode = (re.search(r"\d+$", str(row.get(name))) for name in ("task", "episode"))
        if task and episode:
            rows[int(task[0]), int(episode[0])].append(row)
    return rows


def _read_table(file: Path, encoding: str | None, found: Found) -> None:
    counts: dict[tuple[Any, ...], int] = defaultdict(int)
    rows = _typed_rows(file, "success", encoding)
    if len(policies := sorted({str(row["policy"]) for _, row in rows if row.get("policy")})) > 1:
        raise LakeError(
            f"{file} holds the policies {' and '.join(policies[:3])}; give each a file and a --name"
        )
    for number, row in rows:
        place = f"{file}, row {number}"
        named = {
            key: _key(next((row[name] for name in names if name in row), None))
            for key, names in _ALIASES.items()
        }
        numbered = any(name in row for name in _ALIASES["episode"])
        if numbered and not named["episode"]:
            found.problems.append(Problem("row without an episode, left out", place))
            continue
        if (row.get("d_peak") or 0) < 0:
            raise LakeError(f"{place}: d_peak is {row['d_peak']}, and a deformation is never below 0")
        known = {"version": TABLE, "task": named["task"], "suite": _key(row.get("suite")) or None}
        known["condition"] = _key(row.get("condition")) or IN_DISTRIBUTION
        counts[tuple(known.values())] += 1
        # Without a column for it, an episode is known only by its row, and pairs with no other.
        known["episode"] = named["episode"] or f"{file.resolve()}#{counts[tuple(known.values())]}"
        known["demo"] = re.sub(r"^(?=\d+$)", "demo_", _key(row.get("demo"))) or None
        own = {
            f"table_{name}" if name in known and value != known[name] else name: value
            for name, value in row.items()
        }
        found.attempts.append(Attempt(own | known, place))


def _key(value: Any) -> str:
    """Rows pair whatever their letter case and spacing, and 3.0 with 3."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", str("" if value is None else value).strip().lower())


def _typed_rows(file: Path, key: str, encoding: str | None) -> list[tuple[int, dict[str, Any]]]:
    sheet, problems = read_sheet(file, [key], encoding), []
    totals = [
        number for number, row in sheet.rows if not _TOTALS.isdisjoint(map(_key, list(row.values())[:2]))
    ]
    sheet = replace(sheet, rows=[(number, row) for number, row in sheet.rows if number not in totals])
    rows: list[tuple[int, dict[str, Any]]] = [(number, {}) for number, _ in sheet.rows]
    for title in sheet.header:
        name, given = folded(title), [row[title] for _, row in sheet.rows]
        fixed = {
            "success": "boolean" if key == "success" else None,
            "d_peak": "number",
            "task": "text",
            "episode": "text",
        }
        type_ = fixed.get(name) or sheet.type_of(title)
        for (number, row), cell in zip(rows, given, strict=True):
            try:
                row[name] = None if cells.is_missing(cell, type_) else cells.parsed(cell, type_, sheet.mark)
            except cells.BadCell as error:
                problems += [f"row {number}, {title}: {error}"] * (name in ("success", "d_peak"))
                row[name] = str(cell)
    sheet.refuse(problems, "nothing is stored")
    return rows
