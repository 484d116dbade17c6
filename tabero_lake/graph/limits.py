"""The sizes that the integer types of the npz files can hold."""

from tabero_lake.errors import Unsupported
from tabero_lake.graph.constants import INT16_MAX, INT32_MAX

_FEWER_EPISODES = "select fewer episodes with --where or --suite, or use --per-suite"
_LIMITS = {
    "tasks": (INT16_MAX + 1, "task_id (int16)", f"group them with --task-by, or {_FEWER_EPISODES}"),
    "frames": (INT32_MAX, "raw_ptr (int32)", _FEWER_EPISODES),
    "edges": (
        INT32_MAX,
        "indptr (int32)",
        f"raise --coarsen, lower --k-sibling or --k-align, or {_FEWER_EPISODES}",
    ),
    "releases": (
        INT16_MAX,
        "stage (int16)",
        "leave out, with --where, the demo whose gripper opens so often",
    ),
}


def check_size(**counts: int) -> None:
    for what, count in counts.items():
        limit, array, advice = _LIMITS[what]
        if count > limit:
            raise Unsupported(
                f"the graph would have at least {count:,} {what}, and {array} holds {limit:,}; {advice}"
            )
