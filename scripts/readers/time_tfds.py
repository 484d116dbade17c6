"""The benchmark's TFDS baseline: its own writer, with the `bytes` encoding. Prints JSON.

    time_tfds.py EXPORT RECORDINGS DEMOS OUT

It writes the first episodes of our export again, and checks that the two datasets agree. Numbers start in
memory, and pictures are decoded from the recordings' videos with PyAV. Imports and other reading are not timed.
"""

import json
import sys
import time

import av
import numpy as np
from demos import first_demos
from offline_tfds import tfds

CAMERAS = {"image": "agentview_rgb", "wrist_image": "eye_in_hand_rgb"}


def episodes_of(builder, count):
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    for episode in builder.as_dataset(f"train[:{count}]", read_config=in_order):
        (steps,) = tfds.as_numpy(episode["steps"].batch(len(episode["steps"])))
        yield {"steps": steps, "episode_metadata": tfds.as_numpy(episode["episode_metadata"])}


def with_bytes(feature):
    if isinstance(feature, tfds.features.FeaturesDict):
        return tfds.features.FeaturesDict({key: with_bytes(one) for key, one in feature.items()})
    if type(feature) is tfds.features.Tensor:
        return tfds.features.Tensor(shape=feature.shape, dtype=feature.np_dtype, encoding="bytes")
    return feature


def with_decoded_videos(episode, demo):
    observation = dict(episode["steps"]["observation"])
    for key in CAMERAS.keys() & observation.keys():
        with av.open(str(demo["videos"][CAMERAS[key]])) as container:
            observation[key] = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return episode | {"steps": episode["steps"] | {"observation": observation}}


def main(export, recordings, count, out):
    ours = tfds.builder_from_directory(export)
    episodes = list(episodes_of(ours, int(count)))
    demos = first_demos(recordings, int(count))
    features = {
        "steps": tfds.features.Dataset(with_bytes(ours.info.features["steps"].feature)),
        "episode_metadata": ours.info.features["episode_metadata"],
    }

    class Own(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return enumerate(map(with_decoded_videos, episodes, demos))

    builder = Own(data_dir=out)
    start = time.perf_counter()
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    seconds = time.perf_counter() - start
    for own, ours in zip(episodes_of(builder, len(episodes)), episodes, strict=True):
        np.testing.assert_array_equal(own["steps"]["action"], ours["steps"]["action"])
        for key in ("state", "tactile_marker_motion"):
            np.testing.assert_array_equal(own["steps"]["observation"][key], ours["steps"]["observation"][key])
        for key in CAMERAS.keys() & ours["steps"]["observation"].keys():
            difference = own["steps"]["observation"][key].astype("i2") - ours["steps"]["observation"][key]
            assert np.abs(difference).mean() < 2, key
    return {"count": sum(len(episode["steps"]["action"]) for episode in episodes), "seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
