"""What both formats take alike from an episode: tactile tensors, included names, and how rows are paired."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, floats
from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export.clips import Clip, Pictures
from tabero_lake.export.options import Options
from tabero_lake.export.pictures import Shot
from tabero_lake.model.bindings import SIGNAL
from tabero_lake.recipes.names import is_new
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.store.rows import RECORDED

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


def tactile(rows: Rows, prefix: str) -> dict[str, Column]:
    signals = rows.episode.signals
    found = {
        prefix + name: floats(
            rows.observed(rows.episode.recipe(SIGNAL + signal)), meaning, source=SIGNAL + signal
        )
        for name, (signal, meaning) in _TACTILE.items()
        if signals.has(signal)
    }
    for name in (holder.key("wrench") for holder in signals.holders if holder.has("wrench")):
        recipe, meaning = rows.episode.recipe(SIGNAL + name), "force in N, then torque in N m"
        found[prefix + name.replace(".", "_")] = floats(
            rows.observed(recipe), meaning, recipe.labels, SIGNAL + name
        )
    return found


def finished(
    options: Options,
    rows: Rows,
    columns: Mapping[str, Column],
    pictures: Mapping[str, Pictures],
    conventions: dict[str, str],
    key_for: KeyFor,
) -> Clip:
    """A layout's clip, with the included columns and the conventions that every layout records."""
    requests = _requests(rows.episode, options.include, {*columns, *pictures}, key_for, cameras=False)
    included, signals = {key: column(rows, name) for key, name in requests}, rows.episode.signals
    after = signals.observation_timing == "after_action" and not rows.ahead
    found = {
        "pairing": rows.pairing,
        "observation": "after its action" if after else "before its action",
        "position_frame": signals.frame and f"the {signals.frame}'s",
        "robot": signals.robot_type,
        "converted": _converted(signals),
        **{key: one.convention for key, one in pictures.items() if isinstance(one, Shot)},
    }
    conventions = conventions | {topic: value for topic, value in found.items() if value}
    return Clip(len(rows), {**columns, **included}, dict(pictures), conventions)


def _converted(signals: Signals) -> str:
    found = (
        f"{signal} from {binding.unit} to {'radians' if binding.unit == 'degrees' else 'metres'}"
        for holder in signals.holders
        for signal in ("joints", "ee_position", "action")
        if (binding := holder.bound(signal)) and binding.unit
    )
    return ", ".join(dict.fromkeys(found))


def included_views(options: Options, rows: Rows, taken: Container[str], key_for: KeyFor) -> dict[str, Shot]:
    requests = _requests(rows.episode, options.include, taken, key_for, cameras=True)
    return {
        key: Shot(camera, rows.frames, Fit(options.image_size))
        for key, name in requests
        if (camera := rows.episode.camera(name))
    }


def column(rows: Rows, name: str) -> Column:
    if name in ("signal.state", "signal.action", "signal.action_delta"):
        return rows.column(rows.paired.described(name, motion=True), name)
    episode, values, about = rows.episode, per_frame(rows, name), rows.paired.meaning(name)
    # The unit of a field is its recorder's, and that of a built-in signal is fixed.
    own = name.removeprefix(SIGNAL)
    free = name not in episode.kind.fields and (own == name or (own in episode.stored.named and is_new(own)))
    if name in (episode.signals.field_of("reward"), f"{SIGNAL}reward"):
        values = rewards_as_labelled(episode, name, values)
    meaning = f"the field {name}" + f", in {about.units}" * bool(free and about.units)
    return Column(values, meaning, about=about, source=name)


def rewards_as_labelled(episode: Track, name: str, rewards: np.ndarray) -> np.ndarray:
    """Rewards that only mark the goal follow a label on `success`. What others would have been is not known."""
    success = episode.row["success"]
    recorded = episode.row.get(RECORDED + "success", success)
    if success in (None, recorded) or rewards.size != len(rewards):
        return rewards
    if len(levels := np.unique(rewards[rewards != 0])) <= 1 and (levels > 0).all():
        return as_outcome(rewards, success)
    if recorded is None:
        return rewards
    raise Unsupported(
        f"a label corrects its success, which the dense rewards in {name} cannot follow; add --leave-out {name}"
    )


def as_outcome(marks: np.ndarray, success: bool | None) -> np.ndarray:
    """`marks` of the steps that reach the goal, or where `success` says otherwise, none or the last."""
    if success in (None, (marks > 0).any()):
        return marks
    marks = np.zeros_like(marks)
    marks[-1] = success
    return marks


def per_frame(rows: Rows, name: str) -> np.ndarray:
    episode = rows.episode
    field, extra_row = episode.kind.fields.get(name), episode.kind.traits.extra_row
    if field is None or field.per_frame or field.clock:
        recipe = episode.recipe(name, motion=True)
        earned = recipe.merge and recipe.merge.outcome
        values = rows.acted(recipe) if earned else rows.observed(rows.paired.recipe(name))
    elif extra_row and name in episode.kind.extra:
        values = rows.observed(Recipe(name, None, holder="field", skip=int(extra_row == "extra_first")))
    elif field.shape[:1] in ((), (1,)):
        values = np.repeat(episode.read(name).reshape(1, *field.shape[1:]), len(rows), axis=0)
    else:
        raise Unsupported(
            f"--include {name}: it has neither a row for each frame nor a single row to repeat; if it has a clock of "
            "its own, include a signal that names it with times=FIELD or rate=HZ"
        )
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


def _is_colour_camera(episode: Track, name: str) -> bool:
    return (
        name not in episode.fields and (camera := episode.camera(name)) is not None and camera.kind != "depth"
    )


def _requests(
    episode: Track, include: Iterable[str], taken: Container[str], key_for: KeyFor, cameras: bool
) -> Iterator[tuple[str, str]]:
    keys = set()
    for request in include:
        alias, _, name = ("", "", request) if request in episode.fields else request.rpartition("=")
        if name not in episode.fields and not name.startswith(SIGNAL):
            name = name.strip("/").replace("/", ".")
        if _is_colour_camera(episode, name) != cameras:
            continue
        if (key := key_for(alias, name)) in keys or key in taken:
            raise UsageError(f"--include {request} clashes with the feature {key}; use --include NAME={name}")
        keys.add(key)
        yield key, name
