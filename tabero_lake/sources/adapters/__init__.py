"""One adapter per recorder. A file goes to the one that its container names, or the first that recognises it."""

from tabero_lake.sources.adapters.aloha import Aloha
from tabero_lake.sources.adapters.base import Adapter
from tabero_lake.sources.adapters.eden import Eden
from tabero_lake.sources.adapters.generic import Generic
from tabero_lake.sources.adapters.isaaclab import IsaacLab
from tabero_lake.sources.adapters.lerobot import LeRobot
from tabero_lake.sources.adapters.libero import Libero
from tabero_lake.sources.adapters.maniskill import ManiSkill
from tabero_lake.sources.adapters.replay_buffer import ReplayBuffer
from tabero_lake.sources.adapters.rlds import Rlds
from tabero_lake.sources.adapters.robot_log import RobotLog
from tabero_lake.sources.adapters.tabero import Tabero
from tabero_lake.sources.adapters.ur5e import Ur5e
from tabero_lake.sources.container import WHOLE_FILE, Attributes, Container, Refusal, Tree

# Raise it with any change to what an adapter says, and stored episodes are read again.
RULES_VERSION = 2
_DETECTED = (Tabero(), IsaacLab(), Libero(), Eden(), Ur5e(), Aloha(), Generic())
_NAMED_BY_CONTAINER = (LeRobot(), Rlds(), ReplayBuffer(), ManiSkill(), RobotLog())
ADAPTERS: dict[str, Adapter] = {adapter.name: adapter for adapter in (*_DETECTED, *_NAMED_BY_CONTAINER)}


def adapter_for(container: Container, forced: str | None) -> Adapter | None:
    """None leaves it to `detect`. `--source generic` can take any container as plain arrays."""
    named = ADAPTERS.get(forced or container.recorder or "")
    if named in _NAMED_BY_CONTAINER and forced not in (None, container.recorder):
        raise Refusal(f"it does not have the layout of {forced}; leave out --source")
    return named


def detect(demo: str, tree: Tree, file_attrs: Attributes) -> Adapter:
    for adapter in _DETECTED:
        if adapter.whole_file == (demo == WHOLE_FILE) and adapter.recognises(tree.arrays, file_attrs):
            return adapter
    raise Refusal(
        f"not a known recording: expected groups /data/demo_N or the fields of a UR5e or ALOHA episode, found "
        f"{', '.join(list(tree.arrays)[:4])}; `--source generic` keeps it as one episode"
    )
