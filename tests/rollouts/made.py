"""Synthetic evaluation output, in SoftVTBench's two formats."""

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
