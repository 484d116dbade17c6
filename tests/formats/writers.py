"""Small synthetic datasets, written from their formats' descriptions without the package's own writers.

Each gives its path and what every episode holds. A gripper closes for the middle third of an episode.
"""

import io
import json
import struct
from pathlib import Path
from typing import NamedTuple

import av
import google_crc32c
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from PIL import Image

from tests.recorders import stamped_frames, write_video

TOP = "observation.images.top"
MOTORS = ["shoulder", "elbow", "gripper"]
TASKS = ["stack the cups", "valid", "wipe the table"]


class Written(NamedTuple):
    path: Path
    episodes: list[dict[str, np.ndarray]]  # by source path


def motion(steps, columns, seed, dtype="f4"):
    return np.random.default_rng(seed).uniform(-1, 1, (steps, columns)).astype(dtype)


def openness(steps):
    return (np.arange(steps) * 3 // steps != 1).astype("f4")


def encoded(frames, form="JPEG"):
    pictures = np.empty(len(frames), object)
    for step, frame in enumerate(frames):
        Image.fromarray(frame).save(buffer := io.BytesIO(), form, quality=95)
        pictures[step] = np.frombuffer(buffer.getvalue(), "u1")
    return pictures


def write_depth_video(path, codes):
    """As LeRobot does: 12 bits in HEVC."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(
            "libx265", rate=10, options={"x265-params": "lossless=1:log-level=none:pools=none"}
        )
        stream.height, stream.width, stream.pix_fmt = *codes.shape[1:], "gray12le"
        for frame in codes:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray12le")))
        file.mux(stream.encode())


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def write_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def _arrow(values):
    if values.dtype.hasobject:
        return pa.array([{"bytes": item.tobytes(), "path": None} for item in values])
    column = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def write_lerobot(folder, version="v3.0", lengths=(9, 6, 7), camera="video", fps=10, **x264):
    """`camera` is "video", "image" or None. A joined video's frames show their row's `index`."""
    starts, episodes = np.cumsum([0, *lengths]), []
    frames = stamped_frames(starts[-1] if camera else 0)
    for number, steps in enumerate(lengths):
        episodes.append(
            {
                "observation.state": motion(steps, 3, number),
                "action": motion(steps, 3, 100 + number, "f8"),
                "observation.touch": motion(steps, 8, number).reshape(steps, 2, 2, 2),
                "next.success": (np.arange(steps) == steps - 1) & (number != 1),
                "timestamp": np.arange(steps, dtype="f4") / fps,
                "frame_index": np.arange(steps),
                "episode_index": np.full(steps, number),
                "index": np.arange(steps) + starts[number],
                "task_index": np.full(steps, number % 2 * 2),
            }
            | ({TOP: encoded(frames[starts[number] :][:steps], "PNG")} if camera == "image" else {})
        )
    features = {
        key: {"dtype": values.dtype.name, "shape": values.shape[1:] or [1], "names": None}
        for key, values in episodes[0].items()
    }
    features["observation.state"]["names"], features["action"]["names"] = MOTORS, {"motors": MOTORS}
    if camera:
        features[TOP] = {"dtype": camera, "shape": [32, 48, 3], "names": ["height", "width", "channels"]}
    info = {"codebase_version": version, "fps": fps, "robot_type": "so100", "chunks_size": 2}
    info |= {"total_episodes": len(lengths), "splits": {"train": "0:2", "val": "2:3"}, "features": features}
    rows = [
        {"episode_index": n, "tasks": [TASKS[n % 2 * 2]], "length": steps} for n, steps in enumerate(lengths)
    ]
    (folder / "meta").mkdir(parents=True, exist_ok=True)
    if version == "v3.0":
        info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        for file in range(0, len(lengths), 2):
            joined = {
                key: np.concatenate([each[key] for each in episodes[file : file + 2]]) for key in episodes[0]
            }
            path = folder / info["data_path"].format(chunk_index=0, file_index=file // 2)
            write_table(path, {key: _arrow(values) for key, values in joined.items()}, row_group_size=4)
        for number, row in enumerate(rows):
            row |= {"data/chunk_index": 0, "data/file_index": number // 2}
            # Summed as floats, as LeRobot does, so the offsets are a little off.
            ends = [sum(steps / fps for steps in lengths[:count]) for count in (number, number + 1)]
            video = {"chunk_index": 0, "file_index": 0, "from_timestamp": ends[0], "to_timestamp": ends[1]}
            row |= {f"videos/{TOP}/{key}": value for key, value in video.items()}
        write_table(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
        write_table(folder / "meta/tasks.parquet", {"task_index": range(3), "__index_level_0__": TASKS})
        if camera == "video":
            write_video(folder / f"videos/{TOP}/chunk-000/file-000.mp4", frames, fps, **x264)
    else:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number, episode in enumerate(episodes):
            place = {"episode_chunk": number // 2, "episode_index": number, "video_key": TOP}
            columns = {key: _arrow(values) for key, values in episode.items()}
            columns["action"] = pa.array(episode["action"].tolist())
            write_table(folder / info["data_path"].format(**place), columns)
            if camera == "video":
                write_video(
                    folder / info["video_path"].format(**place),
                    frames[starts[number] : starts[number + 1]],
                    fps,
                )
        tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
        for name, lines in (("episodes", rows), ("tasks", tasks)):
            (folder / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "meta/info.json").write_text(json.dumps(info))
    return Written(folder, episodes)


def varint(number):
    number %= 2**64
    groups = [number >> shift & 127 for shift in range(0, max(1, number.bit_length()), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def message(number, content):
    return varint(number * 8 + 2) + varint(len(content)) + content


def feature(values):
    """A list of bytes, or an array of numbers."""
    if isinstance(values, list):
        return message(1, b"".join(message(1, value) for value in values))
    if values.dtype.kind == "f":
        return message(2, message(1, values.astype("<f4").tobytes()))
    return message(3, message(1, b"".join(varint(int(value)) for value in values.flat)))


def example(lists):
    entries = (message(1, key.encode()) + message(2, feature(values)) for key, values in lists.items())
    return message(1, b"".join(message(1, entry) for entry in entries))


def framed(payload):
    def with_checksum(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)

    return with_checksum(struct.pack("<Q", len(payload))) + with_checksum(payload)


def tensor(dtype, *shape, encoding="none", kind="tensor"):
    return {kind: {"dtype": dtype, "encoding": encoding, "shape": {"dimensions": list(map(str, shape))}}}


def group(**features):
    return {"featuresDict": {"features": features}}


def write_shards(folder, steps, others, splits):
    """`splits` maps a name to its shards, each a list of episodes, each the lists of one record."""
    folder.mkdir(parents=True, exist_ok=True)
    declared = group(steps={"sequence": {"feature": group(**steps), "length": "-1"}}, **others)
    (folder / "features.json").write_text(json.dumps(declared))
    listed = [
        {"name": name, "shardLengths": [str(len(each)) for each in shards]} for name, shards in splits.items()
    ]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": listed}))
    for name, shards in splits.items():
        for number, shard in enumerate(shards):
            file = folder / f"toy-{name}.tfrecord-{number:05d}-of-{len(shards):05d}"
            file.write_bytes(b"".join(framed(example(lists)) for lists in shard))
    return folder


def write_rlds(folder, lengths=(9, 6, 7)):
    """Two episodes to a shard."""
    episodes, records = [], []
    for number, steps in enumerate(lengths):
        arrays = {
            "action": motion(steps, 7, number),
            "observation/state": motion(steps, 4, 100 + number, "f8"),
            "observation/image": encoded(stamped_frames(steps)),
            "is_terminal": np.arange(steps) == steps - 1,
            "language_instruction": np.array(["", *[TASKS[0]] * (steps - 1)], object),
        }
        lists = {f"steps/{key}": values for key, values in arrays.items()}
        lists |= {
            f"steps/{key}": [row.tobytes() for row in arrays[key]] for key in arrays if "observation" in key
        }
        lists["steps/language_instruction"] = [text.encode() for text in arrays["language_instruction"]]
        episodes.append(arrays | {"episode_metadata/seed": np.array(-number, "i4")})
        records.append(lists | {"episode_metadata/seed": np.array([-number])})
    declared = {
        "action": tensor("float32", 7),
        "observation": group(
            state=tensor("float64", 4, encoding="bytes"), image=tensor("uint8", 32, 48, 3, kind="image")
        ),
        "is_terminal": tensor("bool"),
        "language_instruction": {"text": {}},
    }
    shards = [records[first : first + 2] for first in range(0, len(records), 2)]
    write_shards(folder, declared, {"episode_metadata": group(seed=tensor("int32"))}, {"train": shards})
    return Written(folder, episodes)


def write_buffer(path, lengths=(9, 6, 7), recorder="push_t"):
    """`recorder` is "push_t", "real" or "umi". A path that ends in .zip gives an archive."""

    def arrays(steps, seed):
        if recorder == "push_t":
            sizes, more = (
                {"state": 5, "action": 2, "n_contacts": 1},
                {"img": stamped_frames(steps).astype("f4")},
            )
        elif recorder == "real":
            sizes = {"action": 6, "robot_eef_pose": 6, "robot_joint": 6}
            more = {"timestamp": 1.7e9 + np.arange(steps) / 10}
        else:
            parts = {"eef_pos": 3, "eef_rot_axis_angle": 3, "gripper_width": 1}
            sizes = {f"robot{arm}_{part}": size for arm in range(2) for part, size in parts.items()}
            more = {"camera0_rgb": stamped_frames(steps)}
        return {name: motion(steps, size, [seed, at]) for at, (name, size) in enumerate(sizes.items())} | more

    episodes = [arrays(steps, number) for number, steps in enumerate(lengths)]
    path.parent.mkdir(parents=True, exist_ok=True)
    store = zarr.storage.ZipStore(path, mode="w") if path.suffix == ".zip" else zarr.storage.LocalStore(path)
    root = zarr.create_group(store, zarr_format=2, overwrite=path.suffix != ".zip")
    joined = {f"data/{name}": np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
    for name, values in (joined | {"meta/episode_ends": np.cumsum(lengths)}).items():
        chunks = (4, *(max(1, size - 1) for size in values.shape[1:2]), *values.shape[2:])
        root.create_array(name, data=values, chunks=chunks, config={"write_empty_chunks": True})
    store.close()
    return Written(path, episodes)


def write_aloha(path, steps=9, compress=False, seed=0):
    """The stock recorder hands RGB to OpenCV, so other decoders find red and blue swapped."""
    positions = motion(steps, 14, seed)
    positions[:, 6::7] = openness(steps)[:, None]
    pictures = stamped_frames(steps)
    arrays = {"action": positions + np.float32(0.01), "observations/qpos": positions}
    if compress:
        rows = encoded(np.ascontiguousarray(pictures[..., ::-1]))
        arrays["compress_len"] = np.array([list(map(len, rows))], "f4")
        pictures = np.array([np.pad(row, (0, 2000 - len(row))) for row in rows])
    arrays["observations/images/cam_high"] = pictures
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(sim=False, compress=compress)
        file.update(arrays)
    return Written(path, [arrays])


def write_maniskill(path, lengths=(9, 6, 7)):
    episodes = []
    for number, steps in enumerate(lengths):
        panda = motion(steps + 1, 31, number)
        panda[:, 20:22] = 0.04 * np.r_[1, openness(steps)][:, None]
        episodes.append(
            {
                "actions": np.c_[motion(steps, 7, number), 2 * openness(steps) - 1],
                "terminated": np.zeros(steps, bool),
                "success": np.arange(steps) == (steps - 1 if number else 2),
                "env_states/articulations/panda": panda,
                "obs/sensor_data/base_camera/rgb": stamped_frames(steps + 1),
            }
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for number, arrays in enumerate(episodes):
            file.create_group(f"traj_{number}").update(arrays)
    listed = [
        {
            "episode_id": number,
            "control_mode": "pd_joint_delta_pos",
            "success": bool(number),
            "episode_seed": number,
        }
        for number in reversed(range(len(lengths)))
    ]
    environment = {"env_id": "PickCube-v1", "env_kwargs": {"sim_config": {"control_freq": 25}}}
    path.with_suffix(".json").write_text(json.dumps({"env_info": environment, "episodes": listed}))
    return Written(path, episodes)
