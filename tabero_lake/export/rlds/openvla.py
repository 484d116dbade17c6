"""The entries that OpenVLA needs before it loads a dataset, as a Python module.

Only the checked dataset name and fixed words go into the code; no text from a recording does.
"""

from collections.abc import Container

from tabero_lake.export.rlds.options import SLOTS

_VIEWS = ("primary", "secondary", "wrist")
_MODULE = '''\
"""Registers the RLDS dataset {name} with OpenVLA. Import this module before the data is loaded."""

{imports}\
from prismatic.vla.datasets.rlds.oxe.configs import OXE_DATASET_CONFIGS, ActionEncoding, StateEncoding
from prismatic.vla.datasets.rlds.oxe.transforms import OXE_STANDARDIZATION_TRANSFORMS


def {name}_transform(trajectory):
{body}
    return trajectory


OXE_DATASET_CONFIGS["{name}"] = {{
    "image_obs_keys": {images},
    "depth_obs_keys": {depths},
    "state_obs_keys": {state_keys},
    "state_encoding": StateEncoding.{state_encoding},
    "action_encoding": {action_encoding},
}}
OXE_STANDARDIZATION_TRANSFORMS["{name}"] = {name}_transform
'''

_STANDARD_BODY = (
    "    # The steps already follow OpenVLA's conventions, with a gripper of 1 open and 0 closed."
)
_INCOMPLETE_BODY = """\
    # Turn the action into one arm's change of position and rotation, and a gripper of 1 open and 0 closed.
    # Then set "action_encoding" below to ActionEncoding.EEF_POS. Until then OpenVLA skips this dataset."""
_NO_OBSERVATION = '\n    trajectory["observation"] = {}'
_LIBERO_BODY = """\
    # LIBERO's gripper is -1 open and +1 closed; OpenVLA's is 1 open and 0 closed.
    action, observation = trajectory["action"], trajectory["observation"]
    opened = 1 - tf.clip_by_value(action[:, 6:], 0, 1)
    trajectory["action"] = tf.concat([action[:, :6], opened], axis=1)
    observation["pose"], observation["fingers"] = observation["state"][:, :6], observation["state"][:, 6:]"""


def standard_module(name: str, observation: Container[str], state: str, action: str) -> str:
    body = _STANDARD_BODY + ("" if observation else _NO_OBSERVATION)
    # OpenVLA needs a state to gather statistics of; each None is a column of zeros.
    return _module(name, observation, body, [None] * 8 if state == "none" else ["state"], state, action)


def incomplete_module(name: str, observation: Container[str]) -> str:
    return _module(
        name, observation, _INCOMPLETE_BODY, ["state" if "state" in observation else None], "none", ""
    )


def libero_module(name: str, observation: Container[str]) -> str:
    return _module(name, observation, _LIBERO_BODY, ["pose", None, "fingers"], "pos_euler", "eef_pos")


def _module(
    name: str, observation: Container[str], body: str, state_keys: list, state: str, action: str
) -> str:
    keys = {slot: key if key in observation else None for slot, key in SLOTS.items()}
    return _MODULE.format(
        name=name,
        imports="import tensorflow as tf\n" * (body is _LIBERO_BODY),
        body=body,
        images={view: keys[view] for view in _VIEWS},
        depths={view: keys[f"depth_{view}"] for view in _VIEWS},
        state_keys=state_keys,
        state_encoding=state.upper(),
        action_encoding=f"ActionEncoding.{action.upper()}" if action else None,
    )
