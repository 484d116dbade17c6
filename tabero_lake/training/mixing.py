"""Several sets of samples as one, each with its share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import numpy as np

from tabero_lake.episodes.agreement import check_agreement, described_in
from tabero_lake.episodes.episode import Episode
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.recipes.padding import IS_PAD, MASK, PART, Slot, padded
from tabero_lake.robot.interface import Interface
from tabero_lake.training.indexing import Batch, Batches
from tabero_lake.training.samples import Samples

LONGEST = 2**40
_ROUNDS = 6


class Mix(Batches):
    """Which sample an index gives depends on the seed alone, so every worker and every rank agrees on it."""

    def __init__(
        self, parts: Sequence[Batches], counts: Sequence[int], seed: int, slots: dict[str, Slot]
    ) -> None:
        super().__init__(counts)
        self.parts, self.counts, self._seed, self._slots = list(parts), list(counts), seed, slots
        self._selections = [selection for part in parts for selection in part._selections]

    def __repr__(self) -> str:
        return f"<Mix: {' + '.join(map(str, self.counts))} samples>"

    def locate(self, index: int) -> tuple[int, int]:
        """Which part a sample is from, and its index there."""
        owners, inner = self._draw(self._checked([index]))
        return int(owners[0]), int(inner[0])

    def interface(
        self,
        part: int,
        outputs: str | Iterable[str] | None = None,
        *,
        like: Episode | None = None,
        as_recorded: bool = True,
    ) -> Interface:
        """That of one part's robot, as in `Samples.interface`. It pads what it observes, and takes padded outputs."""
        if part not in range(len(self.parts)) or not isinstance(own := self.parts[part], Samples):
            raise UsageError(
                f"part is the number of one of the {len(self.parts)} parts, which must be samples"
            )
        names = self._outputs(outputs)
        return own._interface(
            names, like, as_recorded, {PART: part, "padding": self._slots, "all_outputs": names}
        )

    def _draw(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owners, inner = self._split(shuffled(indices, len(self), self._seed))
        for owner in np.unique(owners).tolist():
            size, own = len(self.parts[owner]), owners == owner
            inner[own] = shuffled(inner[own] % size, size, self._seed + owner + 1)
        return owners, inner

    def _treatments(self) -> dict[str, str]:
        return {name: how for part in reversed(self.parts) for name, how in part._treatments().items()}

    def _history(self) -> dict[str, int]:
        return {name: slot.history for name, slot in self._slots.items()} or self.parts[0]._history()

    def _read(self, indices: np.ndarray) -> Batch:
        owners, inner = self._draw(indices)
        own = ((part, inner[owners == number]) for number, part in enumerate(self.parts))
        read = [padded(part._read(chosen), self._slots, len(chosen), part._history()) for part, chosen in own]
        order = np.argsort(np.argsort(owners, kind="stable"))
        keys = (key for key in read[0] if key != PART)
        return {key: np.concatenate([batch[key] for batch in read])[order] for key in keys} | {PART: owners}


def mix(
    parts: Iterable[Batches],
    weights: Sequence[float] | None = None,
    *,
    seed: int = 0,
    length: int | None = None,
    pad: bool = False,
    strict: bool | None = None,
) -> Mix:
    """Samples or windows of several selections as one dataset, in a fixed, shuffled order.

    `weights` are the parts' shares of the samples, whatever their sizes: [3, 1] gives three quarters to the
    first. Without them, every sample comes once. `length` defaults to the least at which every sample comes at
    least once; a part's samples are repeated evenly. Each sample says which `part` it is from.

    With `pad`, the parts may be of different robots: names, columns and steps that one lacks are
    zeros, and `NAME_mask` is true for what is real. Otherwise parts that differ in their rate, or in what a name
    means, are refused unless `strict` is false.
    """
    parts = [] if isinstance(parts, Batches) or not isinstance(parts, Iterable) else list(parts)
    if not parts or not all(isinstance(part, Batches) for part in parts):
        raise UsageError("mix takes a list of samples, or of windows")
    sizes = [len(part) for part in parts]
    given = sizes if weights is None else list(weights) if isinstance(weights, Iterable) else []
    if (
        len(given) != len(parts)
        or not all(isinstance(w, Real) and 0 <= w < math.inf for w in given)
        or not any(given)
    ):
        raise UsageError(
            f"{len(parts)} parts need {len(parts)} weights of 0 or more, not all 0; found {weights!r:.60}"
        )
    if not isinstance(seed, Integral) or not (
        length is None or (isinstance(length, Integral) and length > 0)
    ):
        raise UsageError(
            f"the seed is an integer, and the length a positive one; found {seed!r} and {length!r}"
        )
    names = {name for part in parts for name in part._treatments()}
    if taken := names & {PART, *(name + MASK for name in names if pad)}:
        raise UsageError(f"a mix holds a {min(taken)!r} of its own; give yours another name")
    slots = _slots(parts) if pad else {}
    _check_shapes([padded(part[[]], slots, 0, part._history()) for part in parts])
    if not pad if strict is None else strict:
        _check_meanings(parts)
    shares = np.array(given, float) / max(given)
    shares /= shares.sum()
    total = length or max(size / share for size, share in zip(sizes, shares.tolist(), strict=True) if share)
    if total > LONGEST:
        raise UsageError(
            f"a mix holds at most {LONGEST:,} samples; give a length, or weights that differ less"
        )
    counts = np.diff(np.round(shares.cumsum() * length), prepend=0) if length else np.round(shares * total)
    return Mix(parts, counts.astype(np.int64).tolist(), int(seed), slots)


def shuffled(indices: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Entries of a seeded permutation of range(size), which is never held in memory: a Feistel network on the
    next power of four, applied again to whatever falls outside."""
    bits = np.uint64(((size - 1).bit_length() + 1) // 2)
    mask = (np.uint64(1) << bits) - np.uint64(1)
    keys = _hashed(_hashed(np.full(_ROUNDS, seed % 2**64, np.uint64)) + np.arange(_ROUNDS, dtype=np.uint64))
    values, pending = indices.astype(np.uint64), np.ones(len(indices), bool)
    while pending.any():
        left, right = values[pending] >> bits, values[pending] & mask
        for key in keys:
            left, right = right, left ^ (_hashed(right + key) & mask)
        values[pending] = (left << bits) | right
        pending = values >= np.uint64(size)
    return values.astype(np.int64)


def _hashed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values


def _slots(parts: Sequence[Batches]) -> dict[str, Slot]:
    """Only time and the end of a vector can be padded, since all else would move what a value means."""
    slots: dict[str, Slot] = {}
    for number, part in enumerate(parts):
        batch = part[[]]
        for name, history in part._history().items():
            shape, timed = batch[name].shape[1:], name + IS_PAD in batch
            axes = batch[name + IS_PAD].ndim - 1 if timed else 1
            own = Slot(shape[:axes], shape[axes:], batch[name].dtype.name, timed, history)
            both = own, (other := slots.get(name, own))
            if len(own.steps) != len(other.steps) or not (
                own.row == other.row or len(own.row) == len(other.row) == 1
            ):
                raise Unsupported(
                    f"{name} is {shape} in part {number} and {(*other.steps, *other.row)} before it, which no padding "
                    "joins; give all a list of offsets or none, and pictures one image_size, or rename it with "
                    "`with_names`"
                )
            before = max(each.history for each in both)
            steps = (before + max(sum(each.steps) - each.history for each in both),) * axes
            slots[name] = Slot(
                steps, max(own.row, other.row), np.result_type(own.dtype, other.dtype).name, timed, before
            )
    return slots


def _check_shapes(batches: Sequence[Batch]) -> None:
    first, *others = (
        {key: f"{values.dtype} {values.shape[1:]}" for key, values in batch.items() if key != PART}
        for batch in batches
    )
    for number, other in enumerate(others, 1):
        for key in first | other:
            if first.get(key) != other.get(key):
                raise Unsupported(
                    f"{key} is {first.get(key, 'absent')} in part 0 and {other.get(key, 'absent')} in part "
                    f"{number}; a batch needs the same names, shapes and types from every part, so pass pad=True"
                )


def _check_meanings(parts: Sequence[Batches]) -> None:
    cure = "If the policy is meant to learn from both as they are, pass strict=False"
    for name in dict.fromkeys(name for part in parts for name in part._treatments()):
        holders = [part for part in parts if name in part._treatments()]
        episodes, first = (
            [each[0] for part in holders for each in part._selections],
            holders[0]._treatments()[name],
        )
        for part in (part for part in holders if part._treatments()[name] != first):
            raise Unsupported(
                f"{name} is {first} in part {parts.index(holders[0])}, but {part._treatments()[name]} in part "
                f"{parts.index(part)}. {cure}"
            )
        try:
            check_agreement(name, described_in(episodes, name), ignoring=())
        except Unsupported as error:
            raise Unsupported(f"{error}. {cure}") from None
