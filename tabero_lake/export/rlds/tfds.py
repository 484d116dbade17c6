"""How TensorFlow Datasets declares a feature, and how the same feature is stored in a record."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.export.clips import Pictures
from tabero_lake.export.rlds import records
from tabero_lake.physics.pictures import encode

VERSION = "1.0.0"
TEXT = Feature("text", (), "object")
# As TFDS itself encodes.
_JPEG_QUALITY = 95
Node = dict[str, Any]


def shard_name(name: str, number: int, count: int) -> str:
    digits = max(5, len(str(count)))
    return f"{name}-train.tfrecord-{number:0{digits}d}-of-{count:0{digits}d}"


def dataset_info(name: str, shard_lengths: Sequence[int], size: int) -> Node:
    split = {
        "name": "train",
        "shardLengths": [str(length) for length in shard_lengths],
        "numBytes": str(size),
        "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
    }
    return {"name": name, "version": VERSION, "fileFormat": "tfrecord", "splits": [split]}


def features_tree(steps: Mapping[str, Feature], metadata: Sequence[str]) -> Node:
    observation = {
        key.removeprefix("observation/"): _leaf(feature) for key, feature in steps.items() if "/" in key
    }
    step = {key: _leaf(feature) for key, feature in steps.items() if "/" not in key}
    if observation:
        step["observation"] = _group(observation)
    sequence = _node("dataset_feature.Dataset", sequence={"feature": _group(step), "length": "-1"})
    return _group({"steps": sequence, "episode_metadata": _group(dict.fromkeys(metadata, _leaf(TEXT)))})


def store_values(values: np.ndarray) -> records.Pieces:
    if values.dtype == object:
        return records.bytes_feature(text.encode(errors="replace") for text in values)
    if _needs_bytes(values.dtype.name):
        return records.bytes_feature(records.raw(values).reshape(len(values), -1))
    return records.float_feature([values]) if values.dtype.kind == "f" else records.boolean_feature(values)


def store_pictures(pictures: Pictures) -> records.Pieces:
    if pictures.feature.kind == "depth":
        return records.float_feature(pictures.frames())
    return records.bytes_feature(encode(frame, "jpeg", quality=_JPEG_QUALITY) for frame in pictures.frames())


def _needs_bytes(dtype: str) -> bool:
    """A float list would round float64. Float32 must stay a list: OpenVLA skips the decoding of steps."""
    return dtype not in ("float32", "bool")


def _leaf(feature: Feature) -> Node:
    shape = {"dimensions": [str(size) for size in feature.shape]} if feature.shape else {}
    if feature.kind == "text":
        node = _node("text_feature.Text", text={})
    elif feature.kind == "rgb":
        node = _node(
            "image_feature.Image", image={"dtype": "uint8", "encodingFormat": "jpeg", "shape": shape}
        )
    else:
        encoding = "bytes" if _needs_bytes(feature.dtype) else "none"
        kind = "scalar.Scalar" if not shape and encoding == "none" else "tensor_feature.Tensor"
        node = _node(kind, tensor={"dtype": feature.dtype, "encoding": encoding, "shape": shape})
    return node | {"description": feature.meaning} if feature.meaning else node


def _group(features: Mapping[str, Node]) -> Node:
    return _node("features_dict.FeaturesDict", featuresDict={"features": features})


def _node(kind: str, **body: Any) -> Node:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **body}
