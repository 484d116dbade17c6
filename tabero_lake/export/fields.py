"""What both formats take alike from an episode: tactile tensors, included names, and how rows are paired."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes import encodings, standard
from tabero_lake.episodes.columns import Column, Rows, floats
from tabero_lake.episodes.names import is_signal
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export.options import Options
from tabero_lake.export.pictures import View

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

# The key in the format of a name that is included under an alias, which may be empty.
KeyFor = Callable[[str, str], str]
_MOST_AXES = 5
_TACTILE = {
    "marker_motion": (
        "markers",
        "tactile marker positions in pixels: finger, reference or current, marker, uv",
    ),
    "net_force": ("net_force", "newest tactile force in each finger's frame: finger, xyz"),
}


def tactile(signals: Signals, rows: Rows, prefix: str) -> dict[str, Column]:
    return {
        prefix + name: floats(rows.observed(getattr(signals, signal)), meaning)
        for name, (signal, meaning) in _TACTILE.items()
        if signals.has(signal)
    }


def circumstances(options: Options, episode: Episode, signals: Signals, rows: Rows) -> dict[str, str]:
    """The conventions that every layout records."""
    after = signals.observation_timing == "after_action" and not options.shifts(episode)
    found = {"pairing": rows.pairing, "observation": "after its action" if after else "before its action"}
    known = {"position_frame": signals.frame and f"the {signals.frame}'s", "robot": signals.robot_type}
    known["converted"] = _converted(signals)
    return found | {topic: value for topic, value in known.items() if value}


def _converted(signals: Signals) -> str:
    found = (
        f"{signal} from {binding.unit} to {'radians' if binding.unit == 'degrees' else 'metres'}"
        for holder in (signals, *signals.arms.values())
        for signal in ("joints", "ee_position", "action")
        if (binding := holder.bound(signal)) and binding.unit
    )
    return ", ".join(dict.fromkeys(found))


def doubts(signals: Signals, conventions: Mapping[str, str]) -> list[str]:
    """What the recording leaves unsettled about the signals that states and actions are made of."""
    found = signals.doubts(
        "state", "action", "joints", "ee_position", "ee_rotation", "gripper_opening", "gripper_command"
    )
    return [*found, conventions["no_gripper"]] if "no_gripper" in conventions else found


def included_columns(
    options: Options, episode: Episode, signals: Signals, rows: Rows, taken: Container[str], key_for: KeyFor
) -> dict[str, Column]:
    """A column for each `NAME` or `ALIAS=NAME` that is not a colour camera."""
    requests = _requests(episode, options.include, taken, key_for, cameras=False)
    return {key: column(episode, signals, rows, name) for key, name in requests}


def included_views(
    options: Options, episode: Episode, rows: Rows, taken: Container[str], key_for: KeyFor
) -> dict[str, View]:
    requests = _requests(episode, options.include, taken, key_for, cameras=True)
    return {
        key: View(camera, rows.observation, options.image_size)
        for key, name in requests
        if (camera := episode.camera(name))
    }


def meaning_of(name: str) -> str:
    return f"the field {name}"


def column(episode: Episode, signals: Signals, rows: Rows, name: str) -> Column:
    # These three pair their rows themselves, and their meaning tells one unit from another.
    if name == "signal.state":
        return standard.state(episode, signals, rows)[0]
    if name == "signal.action":
        return standard.action(episode, signals, rows)[0]
    if name == "signal.action_delta":
        return encodings.action(signals, rows, "eef_pos", None)[0]
    return Column(per_frame(episode, signals, rows, name), meaning_of(name))


def per_frame(episode: Episode, signals: Signals, rows: Rows, name: str) -> np.ndarray:
    values, field = episode.read(name), episode.fields.get(name)
    if field is None or field.per_frame:
        outcomes = map(signals.field_of, ("action", "reward", "terminal"))
        values = (
            rows.acted(values)
            if name in outcomes or name.endswith("gripper_command")
            else rows.observed(values)
        )
    elif signals.traits.extra_row and values.shape[:1] == (episode.stored.num_frames + 1,):
        values = rows.observed(values[episode.recorded_frames + (signals.traits.extra_row == "extra_first")])
    elif values.shape[:1] in ((), (1,)):
        values = np.repeat(values.reshape(1, *values.shape[1:]), len(rows), axis=0)
    else:
        raise Unsupported(f"--include {name}: it has neither a row for each frame nor a single row to repeat")
    return exportable(name, values)


def exportable(name: str, values: np.ndarray) -> np.ndarray:
    if not values.size or values.ndim - 1 > _MOST_AXES:
        raise Unsupported(
            f"{name}: a frame has the shape {values.shape[1:]}, but trainers read only "
            f"shapes that are not empty and have at most {_MOST_AXES} axes"
        )
    if values.dtype.kind in "biuf":
        return values.astype(np.float32) if values.dtype == np.float16 else values
    texts = values.ravel().tolist() if values.dtype.kind in "SUOT" and values.size == len(values) else [None]
    if all(isinstance(text, str | bytes) for text in texts):
        return np.array([t.decode(errors="replace") if isinstance(t, bytes) else t for t in texts], object)
    raise Unsupported(f"{name}: only numbers, or one text for each frame, can be exported")


def _is_colour_camera(episode: Episode, name: str) -> bool:
    return (
        name not in episode.fields and (camera := episode.camera(name)) is not None and camera.kind != "depth"
    )


def _requests(
    episode: Episode, include: Iterable[str], taken: Container[str], key_for: KeyFor, cameras: bool
) -> Iterator[tuple[str, str]]:
    keys = set()
    for request in include:
        alias, _, name = ("", "", request) if request in episode.fields else request.rpartition("=")
        if name not in episode.fields and not is_signal(name):
            name = name.strip("/").replace("/", ".")
        if _is_colour_camera(episode, name) != cameras:
            continue
        if (key := key_for(alias, name)) in keys or key in taken:
            raise UsageError(f"--include {request} clashes with the feature {key}; use --include NAME={name}")
        keys.add(key)
        yield key, name
