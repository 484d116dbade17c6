"""Writes recordings, exports them, and saves beside each export what a reader must find in it."""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabero_lake import Lake, LakeWarning
from tests import recorders
from tests.export.oracle import Source, sources
from tests.formats import writers
from tests.logs import oracle as logs

PROMPT = 'put the "soft" pastry in the 碗'
EXTRAS = {
    "obs/flag": lambda frames: np.arange(frames) % 2 == 0,
    "obs/note": lambda frames: np.array([f"étape {frame}" for frame in range(frames)]),
    "obs/count": lambda frames: -np.arange(2 * frames, dtype=np.int32).reshape(frames, 2),
    "obs/precise": lambda frames: np.arange(frames) + 0.25,
    "obs/table_depth": lambda frames: np.arange(frames * 24, dtype=np.float32).reshape(frames, 4, 6, 1) / 7,
    "obs/wrist_depth": lambda frames: np.arange(frames * 24, dtype=np.uint16).reshape(frames, 4, 6, 1) * 99,
}


def add_extras(number, demo):
    demo.arrays |= {path: make(len(demo.arrays["actions"])) for path, make in EXTRAS.items()}


def record(folder):
    """Each collection's sources, and the options that its exports need."""

    def tabero(name, **options):
        return sources("tabero", recorders.write_tabero(folder / name, **options))

    collections = {
        "tabero": tabero("tabero", videos=True, lengths=(12, 21), language=PROMPT, success=[1, 0])
        + tabero("tabero", videos=True, task=1, pose_form="quaternion"),
        "libero": sources("libero", recorders.write_libero(folder / "libero", image_size=32)),
        "eden": sources("eden", recorders.write_eden(folder / "eden/demos.hdf5", camera=True)),
        "ur5e": sources("ur5e", *recorders.write_ur5e(folder / "ur5e", image_size=32, fps=12.5)),
        "fifty": tabero("fifty", videos=["agentview_rgb"], lengths=[3, 4, 5, 6, 7] * 10, rigid=True),
        "gops": tabero("gops", lengths=(60, 60), rigid=True),
        "extras": tabero("extras", lengths=(7, 11, 4), edit=add_extras),
    }
    for number, openness in enumerate(("open-gop=0", "open-gop=1")):
        path = recorders.video_path(collections["gops"][0].file, number, "agentview_rgb")
        options = {"x264-params": f"keyint=12:scenecut=0:bframes=3:b-adapt=0:{openness}"}
        recorders.write_video(path, recorders.stamped_frames(60), fps=30, **options)
    if real := os.environ.get("TABERO_LAKE_REAL_DATA"):
        collections["isaaclab"] = sources("isaaclab", *sorted(Path(real, "isaaclab").glob("*.hdf5")))
    else:
        print("Skipping the real Isaac Lab recordings: TABERO_LAKE_REAL_DATA is not set")
    return collections


def store(folder, episodes, prompts):
    folder.mkdir(parents=True, exist_ok=True)
    for number, episode in enumerate(episodes):
        np.savez(folder / f"{number}.npz", **episode)
    (folder / "prompts.json").write_text(json.dumps(prompts))


def main(work):
    warnings.simplefilter("ignore", LakeWarning)
    collections = record(work / "recordings")
    lake = Lake(work / "root", workers=1)
    for name, demos in collections.items():
        lake.ingest(sorted({demo.file for demo in demos}), name=name, fps={"fifty": 30}.get(name))
    prompts = {"libero": "put the bowl on the plate", "ur5e": "pick up the red block"}
    needs = {
        "eden": {"task": "stack"},
        "isaaclab": {"task": "stack the cubes", "fps": 20},
        "gops": {"fps": 20},
        "libero": {"align": "recorded"},
    }

    def case(target, label, name, expected, **options):
        if name not in collections:
            return
        folder, options = work / target / label, needs.get(name, {}) | options
        if target == "rlds":
            lake.export_rlds(name, folder / "export", **options)
        else:
            lake.export_lerobot(name, folder / "export", codebase_version=target, **options)
        demos, prompt = collections[name], prompts.get(name, options.get("task"))
        store(
            folder / "expected",
            map(expected, demos),
            [demo.demo.attrs.get("language", prompt) for demo in demos],
        )

    names = [path.replace("/", ".") for path in EXTRAS]

    def with_extras(layout, prefix=""):
        return lambda demo: (
            layout(demo) | {prefix + path.replace("/", "."): make(len(demo)) for path, make in EXTRAS.items()}
        )

    def with_depths(demo):
        depths = {
            f"observation.images.{name}": demo[f"obs/{name}"] for name in ("table_depth", "wrist_depth")
        }
        return with_extras(Source.lerobot)(demo) | depths

    for version in ("v3.0", "v2.1"):
        for name in collections.keys() - {"extras"}:
            case(version, name, name, Source.lerobot)
        case(version, "reencoded", "tabero", Source.lerobot, reencode=True)
        case(version, "extras", "extras", with_depths, include=names)
        case(version, "softvtbench", "tabero", Source.softvtbench, layout="softvtbench")
    case(
        "v2.1",
        "vision",
        "tabero",
        lambda demo: demo.softvtbench(True),
        layout="softvtbench",
        vision_only=True,
    )

    for name in ("tabero", "libero", "eden", "ur5e", "isaaclab"):
        case("rlds", name, name, Source.rlds)
    case(
        "rlds",
        "libero-layout",
        "libero",
        Source.rlds_libero,
        layout="libero",
        dataset_name="libero_10_no_noops",
    )

    def with_depth(demo):
        depths = {
            "observation/depth": demo["obs/table_depth"],
            "observation/wrist_depth": demo["obs/wrist_depth"],
        }
        return with_extras(Source.rlds, "observation/")(demo) | depths

    def stateless(demo):
        return demo.steps() | {"action": demo.oxe_action()}

    case("rlds", "extras", "extras", with_depth, include=names)
    case("rlds", "stateless", "ur5e", stateless, state_encoding="none", cameras=False)

    table = lake.select("tabero").freeze("halves", splits={"train": 0.5, "val": 0.5}).episodes()
    collections["halves"] = [
        collections["tabero"][n] for n in table.sort_values("split", kind="stable")["episode_index"]
    ]
    for target in ("v3.0", "v2.1", "rlds"):
        case(target, "set", "halves", Source.rlds if target == "rlds" else Source.lerobot)

    case("v3.0", "shaped", "tabero", Source.lerobot, flatten=False)
    prepare_round_trips(work, lake, collections["tabero"])
    prepare_datasets(work, lake)
    prepare_droid(work, lake)
    prepare_logs(work, lake)


def prepare_logs(work, lake):
    """Each with a window of its wrench."""
    cases = {"synthetic-log": (logs.export_synthetic, work / "recordings")}
    if real := os.environ.get("TABERO_LAKE_LOGS"):
        cases["real-log"] = logs.export_real, Path(real)
    else:
        print("Skipping the real log: TABERO_LAKE_LOGS is not set")
    for version in ("v3.0", "v2.1"):
        for label, (export, source) in cases.items():
            folder = work / version / label
            expected = export(lake, source, folder / "export", codebase_version=version)
            store(folder / "expected", [expected], [logs.TASK])


def prepare_datasets(work, lake):
    """What check_lerobot.py looks at in its own way: half an hour in one episode, and what v3.0 alone can hold."""
    folder = writers.write_lerobot(work / "recordings/long", "v2.1", (5400,), fps=3, camera="video").path
    lake.ingest(folder, name="long")
    lake.export_lerobot("long", work / "special/long")

    folder = writers.write_lerobot(work / "recordings/spoken", "v2.1", (4, 4, 4), camera="video").path
    said = {
        "role": "user",
        "content": "reach",
        "style": "subtask",
        "camera": None,
        "tool_calls": ['{"a": 1}'],
    }
    for path in folder.glob("data/*/*"):
        columns = {
            "language_persistent": [[said | {"timestamp": 0.0}]] * 4,
            "language_events": [[], [said], [], []],
        }
        pq.write_table(pa.table(pq.read_table(path).to_pydict() | columns), path)
    info = {"is_depth_map": True, "video.pix_fmt": "gray12le", "video.use_log": False, "video.depth_min": 0}
    info["video.depth_max"] = 4.095
    writers.edit_json(folder / "meta/info.json", lambda read: read["features"][writers.TOP].update(info=info))
    for path in folder.rglob("*.mp4"):
        writers.write_depth_video(path, np.arange(1000, 1004, dtype="u2").repeat(32 * 48).reshape(4, 32, 48))
    lake.ingest(folder, name="spoken")
    lake.export_lerobot("spoken", work / "special/spoken", flatten=True)
    lake.export_lerobot("spoken", work / "special/held-out", where="source_split = 'val'", reencode=True)
    lake.export_lerobot(
        "spoken", work / "special/held-out-v2", where="source_split = 'val'", codebase_version="v2.1"
    )


def prepare_droid(work, lake):
    """As DROID: float64 steps, and a dictionary of actions. Its depths are 16-bit PNGs."""
    sizes = {"action": 7, "action_dict/cartesian_position": 6, "action_dict/gripper_position": 1}
    steps = {key: writers.motion(5, size, size).astype("f8") for key, size in sizes.items()}
    steps["observation/joint_position"] = writers.motion(5, 7, 0).astype("f8")
    steps["observation/tick"] = np.arange(5, dtype="i4") - 2
    steps["observation/depth"] = np.arange(5 * 24, dtype="u2").reshape(5, 4, 6, 1) * 500
    leaves = {key: writers.tensor(one.dtype.name, *one.shape[1:]) for key, one in steps.items()}
    leaves["observation/depth"] = writers.tensor("uint16", 4, 6, 1, kind="image")
    depths = [one.tobytes() for one in writers.encoded(steps["observation/depth"][..., 0], "PNG")]
    lists = steps | {"observation/depth": depths, "language_instruction": [PROMPT.encode()] * 5}
    declared = leaves | {"language_instruction": {"text": {}}}
    record = {f"steps/{key}": one for key, one in lists.items()}
    lake.ingest(
        writers.write_shards(work / "recordings/droid", declared, {}, {"train": [[record]]}),
        name="like_droid",
    )
    lake.export_rlds("like_droid", work / "rlds/from-droid/export")
    store(work / "rlds/from-droid/expected", [steps], [PROMPT])


def prepare_round_trips(work, lake, demos):
    """A LeRobot dataset goes to the other version, and to RLDS, and each of those comes back."""

    def trip(label, source, expected, prompts, **needs):
        steps = [
            ("v2.1", label),
            ("v3.0", f"{label}-and-back"),
            ("rlds", label),
            ("v3.0", f"{label}-by-rlds"),
        ]
        for number, (target, case) in enumerate(steps):
            lake.ingest(source, name=(name := f"{label}_{number}"))
            source, wanted = work / target / f"from-{case}" / "export", expected
            if target == "rlds":
                lake.export_rlds(name, source, **needs)
                wanted = [
                    {rlds_key(key, episode): one for key, one in episode.items()} for episode in expected
                ]
            else:
                lake.export_lerobot(name, source, codebase_version=target, **needs)
            store(source.with_name("expected"), wanted, prompts)

    def rlds_key(key, episode):
        cameras = [name for name in episode if ".images." in name]
        slots = {"agentview_rgb": "image", "ego_view": "image", "eye_in_hand_rgb": "wrist_image"}
        slot = slots.get(key.rsplit(".", 1)[-1]) if key in cameras else None
        return f"observation/{slot}" if slot else key.replace("observation.", "observation/")

    prompts = [demo.demo.attrs["language"] for demo in demos]
    trip("tabero", work / "v3.0/tabero/export", [demo.lerobot() for demo in demos], prompts)
    if not (real := os.environ.get("TABERO_LAKE_DATASETS")):
        print("Skipping the real datasets: TABERO_LAKE_DATASETS is not set")
        return
    source = Path(real, "lerobot/groot_joined_v3.0")
    table = pq.read_table(source / "data").to_pandas()
    frames = recorders.read_video(next(source.glob("videos/*/*/*.mp4")))
    tasks = list(pq.read_table(source / "meta/tasks.parquet").to_pandas().index)
    episodes = [rows for _, rows in table.groupby("episode_index")]
    expected = [
        {key: np.stack(rows[key]) for key in ("observation.state", "action")}
        | {"observation.images.ego_view": frames[rows["index"]]}
        for rows in episodes
    ]
    trip("groot", source, expected, [tasks[rows["task_index"].iloc[0]] for rows in episodes])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
