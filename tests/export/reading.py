"""Plain readers of both formats, which share no code with the writers."""

import hashlib
import io
import json
import struct

import google_crc32c
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from tests.recorders import read_video


def read_json(path):
    return json.loads(path.read_text())


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def files_of(folder):
    return {
        path.relative_to(folder): digest(path.read_bytes()) for path in folder.rglob("*") if path.is_file()
    }


def digest(data):
    """Compared in place of the bytes, so that a failure is short enough to show which file differs."""
    return hashlib.sha256(data).hexdigest()


def decoded(pictures):
    return np.array([Image.open(io.BytesIO(picture)) for picture in pictures])


def episode_table(folder):
    if (folder / "meta/episodes.jsonl").exists():
        return read_lines(folder / "meta/episodes.jsonl")
    paths = sorted(folder.glob("meta/episodes/*/*.parquet"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def read_lerobot(folder):
    """{feature: values} for each episode, with its `task`."""
    info = read_json(folder / "meta/info.json")
    if info["codebase_version"] == "v2.1":
        tasks = [line["task"] for line in read_lines(folder / "meta/tasks.jsonl")]
    else:
        tasks = list(pq.read_table(folder / "meta/tasks.parquet").to_pandas().index)
    rows = [row for path in sorted(folder.glob("data/*/*")) for row in pq.read_table(path).to_pylist()]
    episodes = []
    for number, entry in enumerate(episode_table(folder)):
        own = [row for row in rows if row["episode_index"] == number]
        episode = {"task": tasks[own[0]["task_index"]]}
        for key, feature in info["features"].items():
            if feature["dtype"] == "video":
                place = {name: entry.get(f"videos/{key}/{name}") for name in ("chunk_index", "file_index")}
                place |= {"episode_chunk": number // info["chunks_size"], "episode_index": number}
                episode[key] = read_video(folder / info["video_path"].format(video_key=key, **place))
            elif feature["dtype"] == "language":
                episode[key] = [row[key] for row in own]
            elif feature["dtype"] == "image":
                episode[key] = decoded(row[key]["bytes"] for row in own)
            else:
                episode[key] = np.array([row[key] for row in own], feature["dtype"].replace("string", "str"))
                if shape := feature.get("info", {}).get("unflattened_shape"):
                    episode[key] = episode[key].reshape(len(own), *shape)
        episodes.append(episode)
    return episodes


def read_rlds(folder, split="train"):
    """{key under steps: values} for each episode, with `episode_metadata/...`."""
    tree = read_json(folder / "features.json")
    shards = [list(_records(path.read_bytes())) for path in sorted(folder.glob(f"*-{split}.tfrecord-*"))]
    (declared,) = (one for one in read_json(folder / "dataset_info.json")["splits"] if one["name"] == split)
    assert declared["shardLengths"] == [str(len(shard)) for shard in shards]
    episodes = []
    for record in (record for shard in shards for record in shard):
        episode = {}
        for entry in _fields(_fields(record)[0]):
            key, feature = _fields(entry)
            episode[key.decode().removeprefix("steps/")] = _values(
                tree, key.decode(), _fields(_fields(feature)[0])
            )
        episodes.append(episode)
    return episodes


def _values(node, key, items):
    for part in key.split("/"):
        node = node.get("sequence", {"feature": node})["feature"]["featuresDict"]["features"][part]
    if "text" in node:
        return [item.decode() for item in items]
    if "image" in node:
        return decoded(items)
    shape = [int(size) for size in node["tensor"]["shape"].get("dimensions", [])]
    dtype, data = np.dtype(node["tensor"]["dtype"]), b"".join(items)
    if node["tensor"]["encoding"] == "bytes":
        return np.frombuffer(data, dtype).reshape(-1, *shape)
    listed = np.frombuffer(data, "<f4") if dtype.kind == "f" else np.array([*_varints(data)], np.uint64)
    return listed.astype(dtype).reshape(-1, *shape)


def _varints(data):
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield number
            number = shift = 0


def _records(data):
    def masked(chunk):
        crc = google_crc32c.value(chunk)
        return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF

    stream = io.BytesIO(data)
    while header := stream.read(12):
        length, check = struct.unpack("<QI", header)
        record = stream.read(length)
        assert check == masked(header[:8])
        assert struct.unpack("<I", stream.read(4))[0] == masked(record)
        yield record


def _fields(message):
    """The contents of a protobuf message's fields, all of which have a length."""
    stream, contents = io.BytesIO(message), []
    while tag := stream.read(1):
        assert tag[0] & 7 == 2
        length = shift = 0
        while (byte := stream.read(1)[0]) > 127:
            length, shift = length | (byte & 127) << shift, shift + 7
        contents.append(stream.read(length | byte << shift))
    return contents
