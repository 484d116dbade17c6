"""What tells one trial from another, and which trials several runs share."""

from __future__ import annotations

import pandas as pd

from tabero_lake.errors import LakeError
from tabero_lake.model.attempts import EPISODE_KEYS, IN_DISTRIBUTION
from tabero_lake.runtime.sheets import folded
from tabero_lake.sources.evaluations.softvtbench import V2
from tabero_lake.sources.evaluations.tables import ALIASES, key_of

RECORDED = "recorded"  # the `version` of a collection
TRIAL_KEYS = [*EPISODE_KEYS, "seed"]
TASK = ["condition", "suite", "task"]


def as_rollouts(episodes: pd.DataFrame) -> pd.DataFrame:
    """A collection's episode table, in the columns of a run."""
    # The lake's own episode_id and episode_index say nothing of the trial. Attributes so named have a prefix.
    titles = {folded(name): name for name in episodes if name not in ("episode_id", "episode_index")}

    def first(*names: str) -> pd.Series:
        found = pd.Series(pd.NA, episodes.index, "string")
        for title in (titles[each] for name in names for each in (name, f"attr_{name}") if each in titles):
            found = found.fillna(episodes[title].astype("string").replace("", pd.NA))
        return found

    # A task's name may be only its environment's, and one instruction may serve several tasks.
    seeds = first(*ALIASES["seed"])
    named, words = first(*ALIASES["task"]), first("language")
    both = (named + ": " + words).where((named != words).fillna(False))
    return episodes.assign(
        version=RECORDED,
        suite=first(*ALIASES["suite"]),
        task=first("task_id").fillna(both).fillna(named).fillna(words),
        episode=first(*ALIASES["episode"], "source_demo").fillna(
            episodes["episode_id"].where(seeds.isna(), "seed " + seeds)
        ),
        seed=seeds,
        condition=first("condition").fillna(IN_DISTRIBUTION),
        asset=first("asset", "asset_name"),
    )


def identified(table: pd.DataFrame) -> pd.DataFrame:
    """The episodes of all runs, with a `trial` that is the same for those of one task that pair."""
    keys = pd.DataFrame({key: table[key].map(key_of) for key in TRIAL_KEYS}).assign(name=table["name"])
    spelt = {key: table[key].groupby(keys[key]).transform("first") for key in TASK}
    seed = keys["seed"].where(keys["seed"] != "")
    if (table["version"] == V2).all():
        # It starts from the episode's demo under every seed.
        several = keys.duplicated(["name", *EPISODE_KEYS]).any()
        start = keys["episode"] + "\n" + keys["seed"] if several else keys["episode"]
    else:
        # A run that does not tell its seeds pairs by episode, unless the others differ in theirs.
        others = seed.groupby([keys[key] for key in EPISODE_KEYS])
        told = keys["seed"].mask(seed.isna() & (others.transform("nunique") == 1), others.transform("first"))
        # A seed that each run uses once is the trial, wherever it stands.
        reused = keys.assign(seed=told).duplicated(["name", *TASK, "seed"]) | (told == "")
        numbered = reused.groupby([told, *(keys[key] for key in TASK)]).transform("any")
        start = keys["episode"].where(numbered, "") + "\n" + told
    # A row without an episode is named by its file, whose folder is nobody else's business.
    episode = table["episode"].str.replace(r"^/.*/(?=.*#\d+$)", "", regex=True)
    table = table.assign(**spelt, episode=episode, seed=keys["seed"], trial=start)
    if table["name"].nunique() > 1 and (twice := table[table.duplicated(["name", *TASK, "trial"])]).size:
        row = twice.iloc[0]
        raise LakeError(
            f"{row['name']} has {row['episode']} of task {row['task']!r:.60} twice, so its partner is not "
            "known; select one with --where, or label them with a `seed`, an `episode` or a `condition`"
        )
    return table


def shared(table: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    """The trials that all runs of a group have, and the whole of a task that each tried from starts of its own."""

    def runs(keys: list[str]) -> pd.Series | int:
        return table.groupby(keys)["name"].transform("nunique") if keys else table["name"].nunique()

    everyone = runs(within)
    paired = pd.Series(runs([*TASK, "trial"]) == everyone)
    apart = (runs(TASK) == everyone) & ~paired.groupby([table[key] for key in TASK]).transform("any")
    return table[paired | apart]


def check_fair(table: pd.DataFrame, common: pd.DataFrame) -> None:
    if common.empty:
        firsts = table.drop_duplicates("name")[["name", "suite", "task", "condition"]].to_numpy()
        found = "; ".join(
            "{} has suite {!r:.40}, task {!r:.60}, condition {!r:.40}".format(*row) for row in firsts
        )
        raise LakeError(f"the runs share no task: {found}. Name their tasks alike, or compare each run alone")
    sizes = common.groupby([*TASK, "name"]).size().unstack()
    if (uneven := (sizes / sizes.sum()).nunique(axis=1) > 1).any():
        raise LakeError(
            "some trials do not pair, and the runs tried their tasks in different proportions, so an easy task "
            f"could decide: {uneven.idxmax()[-1]!r:.60} has {sizes.loc[uneven.idxmax()].to_dict()}. Select one "
            "task with --where, or give the runs the same episodes and seeds"
        )
