"""The interface that comes with an export, for a policy that is trained on it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tabero_lake.episodes.columns import Feature
from tabero_lake.episodes.interfaces import Policy, interface_of, recorded_alike
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported
from tabero_lake.export.options import Options
from tabero_lake.export.plan import Plan
from tabero_lake.export.survey import Finding
from tabero_lake.robot.interface import document_of


def write_interfaces(
    selection: Tracks, plan: Plan, features: Mapping[str, Feature], folder: str, options: Options
) -> Iterator[str]:
    """One for each way in which the episodes were recorded. Yields notes for the user."""

    def observed(key: str) -> bool:
        return key != "actions" if options.layout == "softvtbench" else key.startswith("observation")

    by_kind: dict[object, tuple[Finding, list[Track]]] = {}
    for episode, finding in zip(plan.episodes, plan.findings, strict=True):
        by_kind.setdefault((id(episode.kind), id(finding)), (finding, []))[1].append(episode)
    ways: dict[str, tuple[dict[str, Any], dict[Track, list[Track]]]] = {}
    for finding, (first, *others) in by_kind.values():
        entries = {
            key: source
            | {"shape": features[key].shape, "dtype": features[key].dtype, "meaning": features[key].meaning}
            for key, source in finding.sources.items()
            if observed(key) or key.startswith("action")
        }
        names = (str(each["name"]) for each in entries.values())
        texts = {name: name for name in names if re.search(r"[\[+:]", name) and name not in first.kind.fields}
        example = first.with_names(texts).aligned(options.shifts(first))
        ways.setdefault(json.dumps(entries), (entries, {}))[1][example] = others
    groups = [
        (entries, [*group, *(each for example in group for each in others_of[example])])
        for entries, others_of in ways.values()
        for group in recorded_alike(list(others_of), [each["name"] for each in entries.values()])
    ]
    for number, (entries, episodes) in enumerate(groups):
        file = f"{folder}/interface{f'-{number}' * (len(groups) > 1)}.json"
        whole = [key for key in entries if key in ("action", "actions")]
        outputs = {key: entries[key] for key in whole or entries if key.startswith("action")}
        observations = {key: entry for key, entry in entries.items() if observed(key)}
        try:
            document = _document(selection, episodes, Policy(observations, outputs, plan.fps))
        except Unsupported as error:
            yield f"There is no {file}: {error}"
            continue
        plan.stage.write_json(file, document)
        yield from (f"{file} does not give {key}: {why}" for key, why in document["left_out"].items())


def _document(selection: Tracks, episodes: list[Track], policy: Policy) -> dict[str, Any]:
    """An export may hold more than a robot can observe, and an action that no recorded command matches."""
    left_out: dict[str, str] = {}
    while True:
        try:
            return document_of(
                interface_of(selection, episodes, policy._replace(more={"left_out": left_out}))
            )
        except Unsupported as error:
            if (key := error.details.get("key", "")) in policy.observations:
                left_out[key] = str(error).partition(";")[0]
                policy = policy._replace(
                    observations={k: one for k, one in policy.observations.items() if k != key}
                )
            elif policy.as_recorded:
                policy = policy._replace(as_recorded=False)
            else:
                raise
