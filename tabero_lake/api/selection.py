"""The selection that users hold: episodes, and the verbs on them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from tabero_lake.episodes import selection

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.training.samples import Samples
    from tabero_lake.training.windows import Windows


class Selection(selection.Selection):
    """Some episodes, in the versions and with the results of the moment when `Lake.select` chose them.

    It never changes, and it pickles small. `len(selection)` counts its episodes, `selection[0]` gives one, and
    a slice, a list of positions or a mask gives a narrower selection.
    """

    def trim_idle(self, **options: Any) -> Self:
        """A view without the idle frames at each episode's ends."""
        from tabero_lake.training.trimming import trim_idle

        return trim_idle(self, **options)

    def resample(self, rate: float, **options: Any) -> Self:
        """A view at a lower rate, in Hz."""
        from tabero_lake.training.resampling import resample

        return resample(self, rate, **options)

    def samples(self, offsets: Any, **options: Any) -> Samples:
        """One training sample for each frame."""
        from tabero_lake.training.samples import samples

        return samples(self, offsets, **options)

    def windows(
        self, fields: str | Iterable[str], length: int, *, stride: int = 1, pad: bool = False
    ) -> Windows:
        """Windows of `length` frames that start every `stride` frames and never cross an episode's end.

        With `pad`, windows start up to an episode's last frame and repeat it, and the key "mask" is True where
        a frame is real.
        """
        from tabero_lake.training.windows import windows

        return windows(self.not_empty(), fields, length, stride, pad)

    def similar(self, query: Any, names: Any, **options: Any) -> pd.DataFrame:
        """The stretches of other episodes that are most like the query."""
        from tabero_lake.search.similar import similar

        return similar(self, query, names, **options)
