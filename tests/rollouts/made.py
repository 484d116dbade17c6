"""Synthetic evaluation output, in the formats of SoftVTBench, lerobot-eval and OpenVLA."""

import json

METRIC = "fem_rms_rigid_aligned_bbox_pct_v1"


def write_v2(
    folder, outcomes, *, policy="vision", condition="id", tasks=10, peak=lambda task, demo: 1.0 + demo, **more
):
    """`outcomes` are spread over the tasks in order."""
    each = len(outcomes) // tasks
    for task in range(tasks):
        home = folder / f"task{task}"
        home.mkdir(parents=True, exist_ok=True)
        common = {"suite": "spatial_soft", "task_id": task, "policy": policy, "condition": condition}
        common |= {"evaluation_protocol": "chunked_30x10", "total_width_tighten_m": 0.0, "steps": 100} | more
        lines = [
            common
            | {
                "episode": f"demo_{demo}",
                "success": bool(outcomes[task * each + demo]),
                "d_peak": peak(task, demo),
            }
            for demo in range(each)
        ]
        (home / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        (home / "run_args.json").write_text(json.dumps({"seed": 11}))
    return folder


def write_log(folder, episode, peaks, success_now, *, aside=False):
    name = f"episode_{episode}" + ".incomplete_0101" * aside
    file = (
        folder
        / f"debug/libero_object_task0/{name}/capture_mode6/libero_object/task_0/gently/t1/exp_000/forces.jsonl"
    )
    file.parent.mkdir(parents=True)
    common = {"exp_idx": 0, "fem_deformation_metric_id": METRIC, "fem_deformation_asset": "soft_pastry001"}
    steps = [
        common
        | {
            "frame": n,
            "fem_deformation_rms": peak,
            "success_now": success_now,
            "action": [n, 0.5],
            "squeeze_meas": n or None,
        }
        for n, peak in enumerate(peaks)
    ]
    file.write_text("".join(json.dumps(step) + "\n" for step in steps))
    return file


def write_v1(folder):
    """A safe success after an abandoned attempt, an unsafe one, a streak that broke off, and a crash."""
    write_log(folder, 0, [9.0], False, aside=True)
    write_log(folder, 0, [0.1, 0.4, 0.2], True)
    write_log(folder, 1, [0.1, 0.5], True)
    write_log(folder, 2, [0.1], True)
    with write_log(folder, 3, [0.2], None).open("a") as file:
        file.write('{"frame": 1, "fem_def')
    rows = [
        f"0,{n},demo_{10 + n},soft_pastry001,{hit},{total},0.0,0,5"
        for n, (hit, total) in enumerate([(1, 1), (1, 1), (0, 1), (0, 0)])
    ]
    header = "task,episode,demo_key,asset_name,success,total,success_rate,rc,gripper_debug_lines"
    (folder / "summary.csv").write_text("\n".join([header, *rows, "overall,,,,2,3,66.7,,"]))
    return folder


def write_info(file, tasks, took=1.0):
    """lerobot-eval's new layout. `tasks` maps (suite, number) to outcomes."""
    per_task = [
        {
            "task_group": suite,
            "task_id": number,
            "metrics": {
                "sum_rewards": [2.0 * hit for hit in hits],
                "max_rewards": [float(hit) for hit in hits],
                "successes": [bool(hit) for hit in hits],
                "video_paths": ["eval_episode_0.mp4"],
            },
        }
        for (suite, number), hits in tasks.items()
    ]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(
        json.dumps({"per_task": per_task, "per_group": {}, "overall": {"eval_s": took}}, indent=2)
    )
    return file


def write_openvla(file, tasks, suite="libero_90"):
    """`tasks` are (words, outcomes). An outcome is 0, 1, "skip" or the line of an exception."""
    lines, done, total = [f"Task suite: {suite}"], False, 0
    for words, outcomes in tasks:
        started = 0
        for index, outcome in enumerate(outcomes):
            lines.append(f"\nTask: {words}")
            if outcome == "skip":
                lines.append(f"Skipping task 0 episode {index} due to failed expert demo!")
                continue
            started, total = started + 1, total + 1
            lines.append(f"Starting episode {started}...")
            if isinstance(outcome, str):
                lines.append(outcome)
            else:
                done = bool(outcome)
            lines.append(
                f"Saved rollout MP4 at path ./rollouts/{file.stem}--episode={total}--success={done}.mp4"
            )
            lines += [f"Success: {done}", f"# episodes completed so far: {total}"]
        lines += ["Current task success rate: 0.5", "Current total success rate: 0.5"]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n")
    return file
