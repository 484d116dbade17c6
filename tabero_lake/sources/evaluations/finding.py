"""Finds the evaluations under a path, and the reader of each."""

from pathlib import Path

from tabero_lake.errors import LakeError
from tabero_lake.model.attempts import Found
from tabero_lake.sources.evaluations import lerobot, openvla, softvtbench, tables
from tabero_lake.sources.evaluations.lines import text_of


def read_evaluation(path: Path, found: Found, encoding: str | None = None) -> None:
    if not path.exists():
        raise LakeError(f"{path} does not exist")
    before = len(found.attempts) + len(found.problems)
    if path.is_file():
        _read_file(path, found, encoding)
    else:
        files = {file.with_name("results.jsonl") for file in path.rglob("run_args.json")}
        for name in ("results.jsonl", "eval_info.json", "EVAL-*.txt"):
            files.update(path.rglob(name))
        for file in sorted(files):
            _read_file(file, found, encoding)
        logged = {file.parents[1] for file in path.rglob("debug/*_task*")}
        for folder in sorted(logged | {file.parent for file in path.rglob("summary.csv")}):
            softvtbench.read_v1(folder, found)
    if len(found.attempts) + len(found.problems) == before:
        raise LakeError(
            f"{path} holds no rollouts: expected results.jsonl, eval_info.json, EVAL-*.txt, summary.csv with "
            "debug/, or a table with a row for each episode and a column `success`"
        )


def _read_file(file: Path, found: Found, encoding: str | None) -> None:
    suffix = file.suffix.lower()
    if file.name == "summary.csv" and (file.parent / "debug").is_dir():
        softvtbench.read_v1(file.parent, found)
    elif suffix in (".jsonl", ".ndjson"):
        text = text_of(file, encoding) if file.is_file() else ""
        (softvtbench.read_v2 if softvtbench.is_v2(file, text) else tables.read_lines)(file, text, found)
    elif suffix == ".json" and lerobot.is_info(text := text_of(file, encoding)):
        lerobot.read_info(file, text, found)
    elif suffix in (".txt", ".log", ".out") and openvla.is_log(file, text := text_of(file, encoding)):
        openvla.read_log(file, text, found)
    else:
        tables.read_table(file, encoding, found)
