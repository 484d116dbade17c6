"""Runs a check on each case that prepare.py wrote."""

import json
import sys
from pathlib import Path

import numpy as np


def check_cases(reader, check):
    """`check(export folder, expected episodes, prompts)` raises if the reader finds anything else."""
    cases = sorted(Path(sys.argv[1]).iterdir())
    assert cases, "no case was prepared"
    for case in cases:
        prompts = json.loads((case / "expected/prompts.json").read_text())
        expected = [dict(np.load(case / f"expected/{number}.npz")) for number in range(len(prompts))]
        try:
            check(case / "export", expected, prompts)
        except Exception as error:
            error.add_note(f"{reader} failed on the case {case.name}")
            raise
        print(f"{reader}: {case.name}: {len(expected)} episodes agree", flush=True)
