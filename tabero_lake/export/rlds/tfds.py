"""How TensorFlow Datasets declares a feature, and how the same feature is stored in a record."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.errors import Unsupported
from tabero_lake.export.carried import METADATA
from tabero_lake.export.clips import Pictures
from tabero_lake.export.pictures import Shot, encoded, jpegs_of_video
from tabero_lake.export.rlds import records
from tabero_lake.physics.pictures import exact_png
from tabero_lake.sources.tfds import Leaf

VERSION = "1.0.0"
INSTRUCTION = "steps/language_instruction"
# OpenVLA skips the decoding of steps, and would get these as strings if they were stored as bytes.
_TRAINED_ON = re.compile(r"action([./].*)?|observation/state|reward|discount")
_LARGEST_ROUNDING = 1e-3
Node = dict[str, Any]


class Form(NamedTuple):
    """How a feature is declared and stored."""

    encoding: str  # "text", "none", "bytes", "zlib", "jpeg" or "png"
    dtype: str = ""
    shape: tuple[int, ...] = ()
    verbatim: bool = False  # its pictures keep their bytes


def form_of(key: str, feature: Feature, stored: str | None, own: Leaf | None) -> Form:
    """`stored` is the format that its pictures are kept in, and `own` what their RLDS dataset declared."""
    if feature.kind == "text":
        return Form("text")
    if own and own.stays_encoded and stored:
        return Form(stored, own.dtype, (*feature.shape[:2], *own.shape[2:]), verbatim=True)
    if feature.kind == "rgb" and (not own or own.stays_encoded):
        return Form(stored or "jpeg", feature.dtype, feature.shape)
    if own:
        shape = feature.shape[: len(own.shape)] if feature.is_picture else feature.shape
        return Form(own.encoding.replace("image", "png"), feature.dtype, shape)
    if feature.kind == "depth":
        return Form("none", "float32", feature.shape)
    # A list of floats rounds float64.
    exact = feature.dtype == "float64" and not _TRAINED_ON.fullmatch(key)
    return Form("bytes" if exact else "none", feature.dtype, feature.shape)


def shard_name(name: str, split: str, number: int, count: int) -> str:
    digits = max(5, len(str(count)))
    return f"{name}-{split}.tfrecord-{number:0{digits}d}-of-{count:0{digits}d}"


def dataset_info(name: str, shards: Mapping[str, Sequence[tuple[int, int]]]) -> Node:
    """`shards` holds, for each split, the episodes and the bytes of each file."""
    splits = [
        {
            "name": split,
            "shardLengths": [str(length) for length, _ in files],
            "numBytes": str(sum(size for _, size in files)),
            "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
        }
        for split, files in shards.items()
    ]
    return {"name": name, "version": VERSION, "fileFormat": "tfrecord", "splits": splits}


def full_key(key: str) -> str:
    return key if key.startswith(METADATA) else f"steps/{key}"


def features_tree(features: Mapping[str, Feature], forms: Mapping[str, Form]) -> Node:
    leaves = {full_key(key): _leaf(forms[key], feature.meaning) for key, feature in features.items()}
    tree = _nested(leaves | {INSTRUCTION: _leaf(Form("text"))})
    top = tree["featuresDict"]["features"]
    top["steps"] = _node("dataset_feature.Dataset", sequence={"feature": top["steps"], "length": "-1"})
    return tree


def store_values(key: str, values: np.ndarray, form: Form) -> records.Pieces:
    if form.encoding == "text":
        return records.bytes_feature(text.encode(errors="replace") for text in values)
    if (form.encoding, form.dtype) == ("none", "float64"):
        with np.errstate(over="ignore"):
            error = np.abs(values.astype(np.float32) - values).max()
        if error > _LARGEST_ROUNDING:
            raise Unsupported(
                f"trainers read {key} as float32, which would change a value by {error:.3g}; leave such "
                "columns out of it, or shift them, with `tabero-lake signals`"
            )
    return _store([values] if form.encoding == "none" else values, form)


def store_pictures(pictures: Pictures, form: Form) -> records.Pieces:
    if form.encoding == "jpeg" and isinstance(pictures, Shot) and pictures.is_as_stored:
        return records.bytes_feature(jpegs_of_video(pictures))
    keeps_bytes = form.verbatim and isinstance(pictures, Shot) and pictures.stored()
    if keeps_bytes or (pictures.feature.kind == "rgb" and form.encoding in ("jpeg", "png")):
        return records.bytes_feature(encoded(pictures, pictures.frames(), form.encoding, form.verbatim))
    return _store(pictures.frames(), form)


def _store(steps: Iterable[np.ndarray], form: Form) -> records.Pieces:
    typed = (np.asarray(step, form.dtype) for step in steps)
    match form.encoding:
        case "none":
            return (records.float_feature if form.dtype.startswith("float") else records.integer_feature)(
                typed
            )
        case "png":
            return records.bytes_feature(map(exact_png, typed))
        case "zlib":
            return records.bytes_feature(zlib.compress(step.tobytes()) for step in map(records.raw, typed))
    return records.bytes_feature(map(records.raw, typed))


def _leaf(form: Form, meaning: str = "") -> Node:
    shape = {"dimensions": [str(size) for size in form.shape]} if form.shape else {}
    if form.encoding == "text":
        node = _node("text_feature.Text", text={})
    elif form.encoding in ("jpeg", "png"):
        node = _node(
            "image_feature.Image",
            image={"dtype": form.dtype, "encodingFormat": form.encoding, "shape": shape},
        )
    else:
        kind = "scalar.Scalar" if not shape and form.encoding == "none" else "tensor_feature.Tensor"
        node = _node(kind, tensor={"dtype": form.dtype, "encoding": form.encoding, "shape": shape})
    return node | {"description": meaning} if meaning else node


def _nested(leaves: Mapping[str, Node]) -> Node:
    members: dict[str, Node] = {}
    groups: dict[str, dict[str, Node]] = {}
    for key, leaf in leaves.items():
        head, _, rest = key.partition("/")
        if rest:
            groups.setdefault(head, {})[rest] = leaf
        else:
            members[head] = leaf
    members |= {head: _nested(group) for head, group in groups.items()}
    return _node("features_dict.FeaturesDict", featuresDict={"features": members})


def _node(kind: str, **body: Any) -> Node:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **body}
