"""Makes the interface of samples or of an export."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.episodes.origin import origin
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each
from tabero_lake.errors import Unsupported
from tabero_lake.model.fields import needs_developing
from tabero_lake.physics.rotations import continuous, nearest_branch
from tabero_lake.recipes.cameras import Camera
from tabero_lake.recipes.own import OwnRecipe
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.robot.interface import FORMAT, VERSION, Interface
from tabero_lake.robot.live import usual_start
from tabero_lake.robot.recorder import kind_to_json
from tabero_lake.robot.wiring import Wiring, blaming

Entries = Mapping[str, Mapping[str, Any]]  # by key, as `robot.entries.Entry` reads them


class Policy(NamedTuple):
    """What a policy takes and gives. `more` goes into the file as it is."""

    observations: Entries
    outputs: Entries
    rate: float | None
    as_recorded: bool = True
    more: Mapping[str, Any] = {}

    @property
    def names(self) -> list[str]:
        entries = (*self.observations.values(), *self.outputs.values())
        return [entry[key] for entry in entries for key in ("name", "relative_to") if key in entry]


def recorded_alike(episodes: Sequence[Track], names: Sequence[str]) -> list[list[Track]]:
    """The episodes in groups that one interface serves."""
    ways: dict[int, object] = {}
    groups: dict[object, list[Track]] = {}
    for episode in episodes:
        if id(episode.kind) not in ways:
            recipes = [episode.recipe(name, motion=True) for name in names]
            cameras = (episode.camera(leaf.name) for each in recipes for leaf in each.leaves("camera"))
            pictures = (
                (one.field, one.video, *one.binding.words, _size(episode, one)) for one in cameras if one
            )
            ways[id(episode.kind)] = (*(each.key for each in recipes), *pictures)
        groups.setdefault(ways[id(episode.kind)], []).append(episode)
    return list(groups.values())


def interface_of(selection: Tracks, episodes: Sequence[Track], policy: Policy) -> Interface:
    """For episodes of the selection that were recorded alike."""
    example = episodes[0].with_names({})  # it has read nothing yet
    for name in policy.names:
        example.recipe(name, motion=True)
    tasks = {episode.row["language"] or "" for episode in episodes}
    recipes = [each for each in example.kind.names.values() if isinstance(each, OwnRecipe)]
    document = _plain(
        {"format": FORMAT, "version": VERSION, "origin": origin(selection), "rate": policy.rate}
        | {"task": tasks.pop() if len(tasks) == 1 else None, "inputs": {}}
        | {"observations": policy.observations, "outputs": policy.outputs, "as_recorded": policy.as_recorded}
        | {key: example.manner(True)[key] for key in ("aligned", "resampled")}
        | {
            **policy.more,
            "recorder": kind_to_json(example.kind, example.stored.record.bindings, example.reads),
        }
    )
    wiring = Wiring(document, recipes)
    for recipe in wiring.guided:
        blamed = (key for key, each in wiring.observations.items() if recipe in each.recipe.tree)
        with blaming(next(blamed, recipe.name)):
            document["first_rotations"] = _first_rotations(selection, episodes, recipe)
    outputs = {key: each.recipe for key, each in wiring.outputs.items()}
    (read,) = selection.runner.map(partial(_example, wiring.leaves, outputs), [example])
    return Interface(_plain(document | read), recipes)


def _example(leaves: Mapping[str, Recipe], outputs: Mapping[str, Recipe], episode: Track) -> dict[str, Any]:
    """The form of each input, and one recorded step."""
    whole, inputs, step = episode.whole, {}, {}
    middle = np.array([whole.length // 2])
    for name, leaf in sorted(leaves.items()):
        if leaf.holder == "camera":
            inputs[name] = _picture_form(whole, name, leaf)
        else:
            step[name] = (rows := whole.rows(leaf, middle))[0]
            inputs[name] = _form(rows.shape[1:], rows.dtype, leaf.meaning.units)
    given = {key: whole.rows(recipe, middle)[0] for key, recipe in outputs.items()}
    return {"inputs": inputs, "check": {"step": step, "outputs": given}}


def _size(episode: Track, camera: Camera) -> tuple[int, ...]:
    if camera.video:
        return episode.videos[camera.video].shape
    field = episode.kind.fields.get(str(camera.field))
    return field.shape[1:3] if field and len(field.shape) > 2 else ()


def _plain(document: Mapping[str, Any]) -> dict[str, Any]:
    def listed(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else np.nan_to_num(value).tolist()

    return json.loads(json.dumps(document, default=listed))


def _form(shape: tuple[int, ...], dtype: np.dtype, units: str = "") -> dict[str, Any]:
    return {"shape": shape, "dtype": "object" if dtype.kind in "OSUT" else dtype.name, "units": units}


def _picture_form(episode: Track, name: str, leaf: Recipe) -> dict[str, Any]:
    """As its array holds it, or else as it is decoded."""
    camera, field = episode.camera(leaf.name), episode.kind.fields.get(name)
    assert camera
    if field and not camera.binding.storage.startswith("encoded") and not needs_developing(field.encoding):
        return _form(field.shape[1:], field.dtype)
    return _form(camera.shape, camera.dtype)


def _first_rotations(selection: Tracks, episodes: Sequence[Track], guided: Recipe) -> list[Any]:
    """A robot starts on the branch on which the demos do, and stays on it. They must have done the same."""
    found = for_each(selection.runner, partial(_first_rotation, guided), episodes, "Checking")
    starts = np.empty((0, 2, 3))
    for pair, _ in found:
        is_new = (np.linalg.norm(starts[:, 0] - pair[0], axis=1) > 1).all()
        starts = np.vstack([starts, [pair]]) if is_new else starts
    for episode, (pair, stays) in zip(episodes, found, strict=True):
        if not (
            stays and np.allclose(nearest_branch(pair[0], usual_start(starts, pair[0])), pair[1], atol=1e-3)
        ):
            raise Unsupported(
                f"signal.state looks ahead in {episode.label}: its rotation is a full turn from where the pose alone "
                "puts it, to match the coming action. Train on signal.state_pos_6d, or after `tabero-lake signals "
                f"{episode.collection} --set state=signal.ee_position+signal.ee_rotvec+signal.gripper_opening`"
            )
    return starts.tolist()


def _first_rotation(guided: Recipe, episode: Track) -> tuple[np.ndarray, bool]:
    """As observed and as in the state, and whether the state then stays on that branch."""
    frames = range(episode.length)
    seen, shown = episode.whole.rows(guided.inputs[0].recipe, frames[:1]), episode.whole.rows(guided, frames)
    return np.array([seen[0], shown[0]]), np.allclose(continuous(shown), shown, atol=1e-3, equal_nan=True)
