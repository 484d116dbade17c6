"""RLDS datasets: a folder of TFRecord shards, with one record for each episode."""

import re
from bisect import bisect_right
from collections import Counter
from functools import cached_property
from typing import BinaryIO, NamedTuple

import numpy as np

from tabero_lake.model.values import scalar
from tabero_lake.sources import files, limits, templates, tfds, tfrecord
from tabero_lake.sources.container import META, READ_ERRORS, Container, Refusal, Tree, json_in
from tabero_lake.sources.pointers import POINTERS, pointers_in
from tabero_lake.sources.tfds import STEPS, Column, Leaf
from tabero_lake.sources.tfrecord import Part

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class _Shard(NamedTuple):
    split: str
    first: int
    declared: int
    file: str

    def demo(self, position: int) -> str:
        """Numbered by the declared counts, so that a shard that arrives later renames no episode."""
        if position < self.declared:
            return f"{self.split}_{self.first + position}"
        return f"{self.split}_{self.first}+{position}"


class RldsContainer(Container):
    recorder = "rlds"

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        declared = json_in(files.read_text(f"{folder}/features.json"), "features.json")
        self._leaves = {leaf.key: leaf for leaf in tfds.leaves(declared)}
        if not any(key.startswith(STEPS) for key in self._leaves):
            raise Refusal("it is not RLDS: features.json declares no `steps`, or is from a TFDS before 4.5")
        if not files.is_file(f"{folder}/dataset_info.json"):
            raise Refusal("dataset_info.json is missing; download it too")
        self._shards = _shards(json_in(files.read_text(f"{folder}/dataset_info.json"), "dataset_info.json"))
        self._open: tuple[_Shard, BinaryIO, list[Part]] | None = None
        self._example: tuple[str, dict[str, Part]] = ("", {})
        self._decoded: dict[str, Column] = {}  # by key, of that example

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open, self._example, self._decoded = None, ("", {}), {}

    @cached_property
    def demos(self) -> list[str]:  # type: ignore[override]
        found: list[str] = []
        pointers = pointers_in(self._folder, files.listing(self._folder))
        for shard in self._shards:
            if shard.file in pointers:
                self.damage.append(f"{shard.file}: {POINTERS}")
                continue
            if not files.is_file(f"{self._folder}/{shard.file}"):
                self.report("some declared shards are missing", shard.file)
                continue
            if (count := len(self._records(shard))) != shard.declared:
                differ = "more" if count > shard.declared else "fewer"
                self.report(f"some shards hold {differ} episodes than dataset_info.json declares", shard.file)
            found += map(shard.demo, range(count))
        if not found:
            raise Refusal(next(iter([*self.damage, *self.gaps]), "it declares no episodes"))
        return found

    def tree(self, demo: str) -> Tree:
        self._example, self._decoded = ("", {}), {}  # the last record goes before this one comes
        self._example = demo, (keys := tfrecord.features(tfrecord.checked(self._record(demo))))
        for key in self._leaves.keys() - set(map(self._owner, keys)):
            self.report(f"the feature {key} is declared, but has no values", demo)
        tree = Tree(attrs={"": {}})
        lengths = {}
        for owner in sorted(set(map(self._owner, keys))):
            for key, column in self._columns(demo, owner).items():
                tree.add(path := self._path(key), column.header)
                if not key.startswith(STEPS):
                    tree.once.add(path)
                    if not column.header.shape and (value := scalar(column.read(slice(None)))) is not None:
                        tree.attrs[""][path.removeprefix("episode_metadata/")] = value
                elif key in self._leaves and 0 not in self._leaves[key].shape:
                    lengths[key] = column.header.shape[0]
        tree.frames = Counter(lengths.values()).most_common(1)[0][0] if lengths else 0
        for key in (key for key, length in lengths.items() if length != tree.frames):
            raise Refusal(f"feature {key} has {lengths[key]} steps, and the others {tree.frames}")
        return tree

    def outside(self) -> Tree:
        names = [name for name in sorted(files.listing(self._folder)) if files.RLDS.members.fullmatch(name)]
        texts = {name: files.read_text(f"{self._folder}/{name}") for name in names if ".tfrecord" not in name}
        return Tree(attrs={META: texts})

    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        keys = self._features(str(demo))
        key = STEPS + path if self._owner(STEPS + path) in self._leaves or STEPS + path in keys else path
        if key not in self._decoded:
            self._columns(str(demo), self._owner(key.removeprefix("episode:")))
        return self._decoded[key.removeprefix("episode:")].read(rows)

    def _path(self, key: str) -> str:
        """Step features lose their prefix, unless the episode has a feature of that name too."""
        if key.startswith(STEPS):
            return key.removeprefix(STEPS)
        return f"episode:{key}" if self._owner(STEPS + key) in self._leaves else key

    def _owner(self, key: str) -> str:
        """Some features are stored as several lists below their key."""
        above = key.rpartition("/")[0]
        return above if key not in self._leaves and above in self._leaves else key

    def _columns(self, demo: str, owner: str) -> dict[str, Column]:
        leaf: Leaf | None = self._leaves.get(owner)
        parts = {key: part for key, part in self._features(demo).items() if self._owner(key) == owner}
        try:
            lists = {key.removeprefix(owner): tfrecord.values(part.whole()) for key, part in parts.items()}
            found = tfds.columns(leaf, lists) if leaf else {"": tfds.as_found(lists[""])}
        except READ_ERRORS as error:
            raise Refusal(f"feature {owner} is not as features.json declares: {error}") from None
        columns = {owner + end: column for end, column in found.items()}
        self._decoded |= columns
        return columns

    def _features(self, demo: str) -> dict[str, Part]:
        if self._example[0] != demo:
            self._example, self._decoded = (demo, tfrecord.features(self._record(demo))), {}
        return self._example[1]

    def _record(self, demo: str) -> Part:
        split, _, number = demo.rpartition("_")
        first, _, beyond = number.partition("+")
        at = bisect_right(self._shards, (_split_order(split), int(first)), key=_shard_order) - 1
        return self._records(self._shards[at])[int(beyond) if beyond else int(first) - self._shards[at].first]

    def _records(self, shard: _Shard) -> list[Part]:
        if not self._open or self._open[0] != shard:
            self.close()
            file = files.place(f"{self._folder}/{shard.file}")
            self._open = shard, file.open(), []
            try:
                self._open[2].extend(tfrecord.records(self._open[1], file.status()[0]))
            except Refusal as error:
                self.damage.append(f"{shard.file}: {error}; copy or download it again")
        return self._open[2]


def _split_order(split: str) -> tuple[bool, str]:
    return split != "train", split


def _shard_order(shard: _Shard) -> tuple[tuple[bool, str], int]:
    return _split_order(shard.split), shard.first


def _shards(info: dict) -> list[_Shard]:
    if (form := info.get("fileFormat") or "tfrecord") != "tfrecord":
        raise Refusal(
            f"its shards are {form}, and only tfrecord can be read; convert it with `tfds convert_format`"
        )
    shards, total = [], 0
    for split in info.get("splits", ()):
        lengths = [max(0, int(length)) for length in split.get("shardLengths", ())]
        if (total := total + sum(lengths) + len(lengths)) > limits.DEMOS:
            raise Refusal(f"it is past the limit of {limits.DEMOS:,} episodes")
        if not re.fullmatch(r"[\w.-]+", name := str(split["name"])):
            raise Refusal(f"dataset_info.json has a split named {name!r}")
        digits, first = max(5, len(str(len(lengths)))), 0
        for number, length in enumerate(lengths):
            index, count = f"{number:0{digits}d}", f"{len(lengths):0{digits}d}"
            values = {"DATASET": info.get("name"), "SPLIT": name, "FILEFORMAT": form, "SHARD_INDEX": index}
            values |= {"NUM_SHARDS": count, "SHARD_X_OF_Y": f"{index}-of-{count}"}
            file = templates.fill(split.get("filepathTemplate") or _TEMPLATE, values)
            shards.append(_Shard(name, first, length, file))
            first += length
    return sorted(shards, key=_shard_order)
