"""What shows that two episodes are variants of one demo."""

import numpy as np
import xxhash

from tabero_lake.episodes.signals import readable
from tabero_lake.episodes.track import Track

ACTIONS, START = "actions", "start"


def origins(episode: Track) -> dict[str, str]:
    """Digests of its actions (or joints) and of its initial state, where it has them."""
    episode, found = episode.whole, {}
    if episode.num_frames and (
        motion := readable(episode.signals, "action") or readable(episode.signals, "joints")
    ):
        found[ACTIONS] = _digest(motion)
    initial = {
        name: episode[name]
        for name, field in episode.fields.items()
        if field.role == "episode" and field.dtype.kind in "biuf"
    }
    if (
        not initial
        and (state := episode.attrs()[""].get("init_state")) is not None
        and np.asarray(state).dtype.kind == "f"
    ):
        initial = {"init_state": np.asarray(state)}
    if initial:
        found[START] = _digest(initial)
    return found


def _digest(arrays: dict[str, np.ndarray]) -> str:
    """In float32, since a tool that writes a demo again may change its type; adding zero turns -0.0 into 0.0."""
    digest = xxhash.xxh3_128()
    with np.errstate(over="ignore"):
        for name, values in sorted(arrays.items()):
            digest.update(name.encode(errors="replace") + (values.astype(np.float32) + 0.0).tobytes())
    return digest.hexdigest()
