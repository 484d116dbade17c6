"""The entries that OpenVLA needs before it loads a dataset, as a Python module.

Only the checked dataset name and fixed words go into the code; no text from a recording does.
"""

from collections.abc import Container

from tabero_lake.export.rlds.options import SLOTS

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


def standard_module(name: str, observation: Container[str], state_encoding: str, action_encoding: str) -> str:
    return _MODULE.format(
        name=name,
        imports="",
        body=_STANDARD_BODY + ("" if observation else _NO_OBSERVATION),
        **_slots(observation),
        # OpenVLA needs a state to gather statistics of; each None is a column of zeros.
        state_keys=[None] * 8 if state_encoding == "none" else ["state"],
        state_encoding=state_encoding.upper(),
        action_encoding=f"ActionEncoding.{action_encoding.upper()}",
    )


def incomplete_module(name: str, observation: Container[str]) -> str:
    return _MODULE.format(
        name=name,
        imports="",
        body=_INCOMPLETE_BODY,
        **_slots(observation),
        state_keys=["state" if "state" in observation else None],
        state_encoding="NONE",
        action_encoding=None,
    )


def libero_module(name: str, observation: Container[str]) -> str:
    return _MODULE.format(
        name=name,
        imports="import tensorflow as tf\n",
        body=_LIBERO_BODY,
        **_slots(observation),
        state_keys=["pose", None, "fingers"],
        state_encoding="POS_EULER",
        action_encoding="ActionEncoding.EEF_POS",
    )


def _slots(observation: Container[str]) -> dict[str, dict[str, str | None]]:
    keys = {slot: key if key in observation else None for slot, key in SLOTS.items()}
    return {
        group: {view: keys[prefix + view] for view in ("primary", "secondary", "wrist")}
        for group, prefix in (("images", ""), ("depths", "depth_"))
    }
