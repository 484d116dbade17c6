"""What an interface adds to a robot's step."""

from functools import partial

import numpy as np
from harness import Bench, Run, duration
from PIL import Image

from tabero_lake import Lake, write_sample

ACTION, STEP_SECONDS, SIDE = "signal.action", 1 / 20, 224
OFFSETS = {
    "signal.state": [-1, 0],
    "signal.marker_displacement": [-1, 0],
    "signal.net_force": 0,
    ACTION: range(50),
}
CAMERAS = ("agentview_rgb", "eye_in_hand_rgb")


def run(bench: Bench) -> None:
    size = {"frames": 20, "image_size": 64} if bench.small else {"frames": 100}
    lake = Lake(bench.scratch("robot"), workers=1)
    lake.ingest(bench.generated("robot", partial(write_sample, tasks=1, demos=1, **size)), "soft")
    selection = lake.select("soft")
    options = {"normalize": dict.fromkeys(OFFSETS, "quantile"), "relative": True}
    pictures = [selection[0][f"video.{name}"] for name in CAMERAS]

    def resized() -> None:
        for picture in (picture for pair in zip(*pictures, strict=True) for picture in pair):
            np.asarray(Image.fromarray(picture).resize((SIDE, SIDE), Image.Resampling.LANCZOS))

    def driver(samples):
        robot, batch = samples.interface(), samples[:]
        rows = {name: selection[0][name] for name in robot.inputs}

        def drive() -> None:
            robot.reset()
            for frame, chunk in enumerate(batch[ACTION]):
                observation = robot.observe({name: values[frame] for name, values in rows.items()})
                commands = robot.act(chunk)
            same = all(
                np.allclose(batch[key][-1], observation[key], atol=1e-4)
                for key in observation
                if key != "task"
            )
            bench.agree(
                same and np.allclose(commands[0], selection[0]["actions"][-1], atol=1e-4), "the last step"
            )

        return partial(bench.call, drive)

    seen = OFFSETS | {f"signal.camera.{name}": 0 for name in CAMERAS}
    drivers = (
        driver(selection.samples(OFFSETS, **options)),
        driver(selection.samples(seen, image_size=SIDE, **options)),
    )
    runs = bench.alternate(*drivers, partial(bench.call, resized), repeats=3 * bench.repeats)
    touch, cameras, pillow = (Run(each.seconds / len(pictures[0])) for each in runs)
    share = touch.seconds / STEP_SECONDS
    bench.row(
        "observe and act on touch and state",
        f"{duration(touch.seconds)}, {share:.1%} of a 20 Hz step",
        "under 5%",
        share < 0.05,
    )
    bench.within("the same with two cameras, against Pillow's resizing alone", cameras, pillow, 1.2)
