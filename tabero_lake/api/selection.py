"""The selection that users hold: episodes, and the verbs on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from tabero_lake.episodes import selection
from tabero_lake.episodes.cameras import cut_to_videos
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.runtime.files import PathLike

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import ArrayLike

    from tabero_lake.training.samples import Samples
    from tabero_lake.training.windows import Windows


class Selection(selection.Selection):
    """Some episodes, in the versions and with the results of the moment when `Lake.select` chose them.

    It never changes, and it pickles small. `len(selection)` counts its episodes, `selection[0]` gives one, and
    a slice, a list of positions or a mask gives a narrower selection.
    """

    def map(
        self,
        function: Callable[[Episode], Any],
        *,
        store: bool = False,
        errors: str = "raise",
        missing_only: bool = False,
    ) -> pd.DataFrame:
        """Call `function` on each episode, on Dask, and return a table of the scalars that it gives.

        It returns a dict of scalars and per-frame arrays, or one such value. With `store`, scalars become
        columns of the episode table, and arrays become `derived.NAME`; select again to see them.
        `errors="skip"` leaves out the episodes on which it raises. `missing_only` calls it only where what it
        stored earlier is missing or stale.
        """
        from tabero_lake.curation.mapping import map_episodes

        return map_episodes(self, function, store, errors, missing_only)

    def freeze(
        self,
        name: str,
        *,
        splits: Mapping[str, float] | None = None,
        seed: int = 0,
        group_by: str | Iterable[str] | None = None,
        stratify: str | Iterable[str] | None = None,
        hold_out: str | None = None,
    ) -> Selection:
        """Keep these episodes, with their table as it stands, as the set `name`, and return that set.

        `splits`, such as {"train": 0.9, "val": 0.1}, adds the column `split`. Variants of one demo stay
        together, and so do episodes that agree in the columns `group_by`. Each value of the columns `stratify`
        is in every split; by default that is each task, unless `group_by` is given. In both, "task" stands for
        a task. The episodes that meet the SQL condition `hold_out` become the split "test".
        """
        from tabero_lake.curation.freezing import freeze

        freeze(self, name, splits, seed, group_by, stratify, hold_out)
        return Selection(Scope(self.repository, [Part.named(self.repository.view(), name)]))

    def during(self, name: str) -> Self:
        """A view of the frames that are labelled with the range `name`. Each range counts as an episode."""
        from tabero_lake.episodes.ranges import during

        return during(self, name)

    def cut_to_videos(self) -> Self:
        """A view that ends each episode with its shortest video, taking videos and steps to start together."""
        return cut_to_videos(self)

    def trim_idle(self, *, pauses: int | None = None) -> Self:
        """A view without the idle frames at each episode's ends. No gripper change or contact is ever cut.

        With `pauses`, a pause of at least that many frames within an episode is cut too, and the parts before
        and after it become episodes of their own.
        """
        from tabero_lake.training.trimming import trim_idle

        return trim_idle(self, pauses=pauses)

    def resample(self, rate: float, *, fps: float | None = None) -> Self:
        """A view at a lower `rate`, in Hz. `fps` is the recorded rate of episodes that record none.

        Each frame shows the recorded frame nearest in time, starting with the first. Its action stands for all
        the recorded ones up to the next frame: deltas are composed, and targets and gripper commands are the last.
        """
        from tabero_lake.training.resampling import resample

        return resample(self, rate, fps=fps)

    def samples(
        self,
        offsets: Mapping[str, int | Iterable[int]],
        *,
        image_size: int | tuple[int, int] | None = None,
        letterbox: bool = False,
        cached: bool = False,
        normalize: Mapping[str, str] | None = None,
        statistics: Mapping[str, Mapping[str, Any]] | None = None,
        relative: bool | Mapping[str, str] = False,
        relative_frame: str = "base",
    ) -> Samples:
        """One training sample for each frame, with each name at its own `offsets`, in frames.

        A list of offsets gives a time axis, and an integer none. Past an episode's ends the edge frame repeats, a
        delta is zero, and `NAME_is_pad` is true. Samples also hold `task`, `episode_index` and `frame_index`.

        Cameras are stretched to `image_size`, or with `letterbox` centred on black. `cached` reads them from the
        lake's lossy picture cache, and first builds what it lacks. `normalize` maps names to "mean_std", "min_max"
        or "quantile", by this selection's statistics or by the given ones. `relative` maps an absolute action to
        the state that it is made relative to; True means signal.action to signal.state. The state is subtracted, or
        with `relative_frame="tool"`, the pose is given in the tool's present frame.
        """
        from tabero_lake.training.samples import samples

        return samples(
            self,
            offsets,
            image_size=image_size,
            letterbox=letterbox,
            cached=cached,
            normalize=normalize,
            statistics=statistics,
            relative=relative,
            relative_frame=relative_frame,
        )

    def statistics(
        self, names: str | Iterable[str] = ("signal.state", "signal.action")
    ) -> dict[str, dict[str, np.ndarray]]:
        """For each name, the exact min, max, mean, std, quantiles and count of each column, over all frames."""
        from tabero_lake.training.statistics import statistics

        return statistics(self, names)

    def windows(
        self, fields: str | Iterable[str], length: int, *, stride: int = 1, pad: bool = False
    ) -> Windows:
        """Windows of `length` frames that start every `stride` frames and never cross an episode's end.

        With `pad`, windows start up to an episode's last frame and repeat it, and the key "mask" is True where
        a frame is real.
        """
        from tabero_lake.training.windows import windows

        return windows(self.not_empty(), fields, length, stride, pad)

    def similar(
        self,
        query: Episode | ArrayLike | Mapping[str, ArrayLike],
        names: str | Iterable[str],
        *,
        start: int | None = None,
        stop: int | None = None,
        k: int = 10,
        plot: PathLike | None = None,
    ) -> pd.DataFrame:
        """The `k` stretches of these episodes that are most like the query's frames `start` up to `stop`.

        The query is an episode, an array with a row per frame, or such an array for each of several `names`.
        A match may run from half to twice the query's speed. Each episode gives at most one, and the query's
        own none. The table, best first, has `collection`, `episode_index`, `start`, `stop` (recorded frames)
        and `cost`; `Lake.select` makes a selection of it. `plot` draws the best matches below the query, as
        PNG, SVG or PDF.
        """
        from tabero_lake.search.similar import similar

        return similar(self, query, names, start=start, stop=stop, k=k, plot=plot)
