"""The constants that shape a graph, and the fixed numbering of its relations."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real

from tabero_lake.errors import UsageError
from tabero_lake.physics.kinematics import PANDA_OPEN_FINGER

DILATION_SLOTS = 5
SIBLING = 10
ALIGN = 11
GRIP_OPEN_THR = PANDA_OPEN_FINGER

INT16_MAX = 2**15 - 1
INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class Constants:
    coarsen: int = 5
    dilations: tuple[int, ...] = (1, 2, 4, 8, 16)
    k_sibling: int = 8
    k_align: int = 4
    nbins_align: int = 20
    kernel_bw: float = 0.15
    grip_open_thr: float = GRIP_OPEN_THR

    def __post_init__(self) -> None:
        # Plain Python numbers, so that NumPy's can be given and the constants still serialise.
        for name, least in {"coarsen": 1, "k_sibling": 0, "k_align": 0, "nbins_align": 1}.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least, INT16_MAX))
        for name in ("kernel_bw", "grip_open_thr"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise UsageError(f"{name} must be a finite number above 0; found {value!r}")
            object.__setattr__(self, name, float(value))
        if not isinstance(self.dilations, Iterable):
            raise UsageError(f"dilations must be a sequence such as (1, 2, 4); found {self.dilations!r}")
        steps = tuple(whole_number("a dilation", step, 1, INT16_MAX) for step in self.dilations)
        if not 1 <= len(steps) <= DILATION_SLOTS or any(a >= b for a, b in pairwise(steps)):
            raise UsageError(
                f"dilations must be 1 to {DILATION_SLOTS} increasing numbers, because relations "
                f"{SIBLING} and {ALIGN} are always sibling and align; found {steps}"
            )
        object.__setattr__(self, "dilations", steps)

    @property
    def steps(self) -> dict[int, int]:
        """`dst - src` for the index of each temporal relation."""
        forward = dict(enumerate(self.dilations))
        return forward | {index + DILATION_SLOTS: -step for index, step in forward.items()}

    @property
    def relations(self) -> dict[str, int]:
        """The index of each relation, by name."""
        temporal = {f"next{step}" if step > 0 else f"prev{-step}": rel for rel, step in self.steps.items()}
        return temporal | {"sibling": SIBLING, "align": ALIGN}


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise UsageError(f"{name} must be a whole number from {least} to {most}; found {value!r}")
    return int(value)
