"""How TensorFlow Datasets declares a feature, and how the same feature is stored in a record."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.export.carried import METADATA
from tabero_lake.export.clips import Pictures
from tabero_lake.export.pictures import encoded
from tabero_lake.export.rlds import records

VERSION = "1.0.0"
INSTRUCTION = "steps/language_instruction"
_TEXT = Feature("text", (), "object")
Node = dict[str, Any]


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


def features_tree(features: Mapping[str, Feature], forms: Mapping[str, str]) -> Node:
    """`forms` says of each picture whether it is "jpeg" or "png"."""
    leaves = {full_key(key): _leaf(feature, forms.get(key)) for key, feature in features.items()}
    tree = _nested(leaves | {INSTRUCTION: _leaf(_TEXT)})
    top = tree["featuresDict"]["features"]
    top["steps"] = _node("dataset_feature.Dataset", sequence={"feature": top["steps"], "length": "-1"})
    return tree


def store_values(values: np.ndarray) -> records.Pieces:
    if values.dtype == object:
        return records.bytes_feature(text.encode(errors="replace") for text in values)
    if _needs_bytes(values.dtype.name):
        return records.bytes_feature(records.raw(values).reshape(len(values), -1))
    return records.float_feature([values]) if values.dtype.kind == "f" else records.boolean_feature(values)


def store_pictures(pictures: Pictures, form: str) -> records.Pieces:
    if pictures.feature.kind == "depth":
        return records.float_feature(pictures.frames())
    return records.bytes_feature(encoded(pictures, pictures.frames(), form))


def _needs_bytes(dtype: str) -> bool:
    """A float list would round float64. Float32 must stay a list: OpenVLA skips the decoding of steps."""
    return dtype not in ("float32", "bool")


def _leaf(feature: Feature, form: str | None = None) -> Node:
    shape = {"dimensions": [str(size) for size in feature.shape]} if feature.shape else {}
    if feature.kind == "text":
        node = _node("text_feature.Text", text={})
    elif feature.kind == "rgb":
        node = _node("image_feature.Image", image={"dtype": "uint8", "encodingFormat": form, "shape": shape})
    else:
        encoding = "bytes" if _needs_bytes(feature.dtype) else "none"
        kind = "scalar.Scalar" if not shape and encoding == "none" else "tensor_feature.Tensor"
        node = _node(kind, tensor={"dtype": feature.dtype, "encoding": encoding, "shape": shape})
    return node | {"description": feature.meaning} if feature.meaning else node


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
