"""The selection that users hold: episodes, and the verbs on them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from tabero_lake.episodes.episode import Episode, track_of
from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, cut_to_videos
from tabero_lake.errors import UsageError
from tabero_lake.model.text import names_in
from tabero_lake.recipes.own import checked_name
from tabero_lake.runtime.files import PathLike

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import xarray as xr
    from numpy.typing import ArrayLike

    from tabero_lake.episodes.lazy import Chunks
    from tabero_lake.model.clocks import Seconds
    from tabero_lake.training.samples import Samples
    from tabero_lake.training.windows import Windows


class Selection:
    """Some episodes, in the versions and with the results of the moment when `Lake.select` chose them.

    It never changes, and it pickles small. `len(selection)` counts its episodes, `selection[0]` gives one, and
    a slice, a list of positions or a mask gives a narrower selection.
    """

    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks

    def __len__(self) -> int:
        return len(self._tracks)

    def __repr__(self) -> str:
        tracks = self._tracks
        where = f" where {tracks.condition}" if tracks.condition else ""
        counts = f"{len(tracks)} episodes, {tracks.frames.sum()} frames"
        return f"<Selection of {', '.join(tracks.names) or 'nothing'}{where}: {counts}>"

    def __iter__(self) -> Iterator[Episode]:
        return map(Episode, self._tracks)

    @overload
    def __getitem__(self, position: int) -> Episode: ...
    @overload
    def __getitem__(self, position: slice | Sequence[int] | np.ndarray) -> Selection: ...
    def __getitem__(self, position: Any) -> Episode | Selection:
        found = self._tracks[position]
        if isinstance(found, Track):
            return Episode(found)
        return Selection(found.after(f"{len(found)} of {len(self)} episodes, by position"))

    def episodes(self, where: str | None = None) -> pd.DataFrame:
        """The episode table, with results and labels. `where` is a SQL condition."""
        return self._tracks.where(where).table.copy()

    def where(self, condition: str | None) -> Selection:
        """The episodes that also meet a SQL condition on the table, such as "success and task_id < 5"."""
        return Selection(self._tracks.where(condition))

    def with_names(self, names: Mapping[str, Any]) -> Selection:
        """The same episodes with more names, which work wherever a name does. Nothing is stored.

        Each stands for a function that `tabero_lake.recipe` has decorated, or for other names, written as in
        `Lake.name_signals`: {"arm": "signal.state[:6]"}. A name with offsets, as in `samples`, gives a
        window in each frame.
        """
        if not isinstance(names, Mapping):
            raise UsageError(
                f"with_names takes a mapping such as {{'arm': 'signal.state[:6]'}}; found {names!r:.60}"
            )
        names = {name: checked_name(name, given) for name, given in names.items()}
        tracks = self._tracks.changed(own_names={**self._tracks.own_names, **names})
        for name in names:
            taken = any(name in each.kind.fields for each in self._tracks.examples)
            if (
                taken
                or not isinstance(name, str)
                or not re.fullmatch(r"(?!(signal|video|derived|row|range)\.)\w[\w.]*", name)
            ):
                why = (
                    "the episodes have a field of that name"
                    if taken
                    else "use letters, digits, '_' and '.', and no prefix of the lake's"
                )
                raise UsageError(f"{name!r:.80} cannot be a name of your own: {why}")
        for name in names if len(tracks) else ():
            holder = next((each for each in tracks.examples if name in each), tracks[0])
            holder.recipe(name)  # says why, if no episode has it
        return Selection(tracks)

    def dataset(self, names: str | Iterable[str] | None = None, *, chunks: Chunks = {}) -> xr.Dataset:  # noqa: B006
        """These episodes as one lazy Dataset, joined along `frame`; by default, of their recorded fields.

        `chunks` is as in `xarray.open_dataset`; None uses no Dask, which is quickest for small slices. The
        coordinate `episode_row` gives each frame's row of `episodes()`.
        """
        from tabero_lake.episodes.datasets import selection_dataset

        return selection_dataset(self._tracks, names, chunks=chunks)

    def map(
        self,
        function: Callable[[Episode], Any],
        *,
        store: bool = False,
        errors: str = "raise",
        missing_only: bool = False,
        units: Mapping[str, str] | None = None,
        kinds: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Call `function` on each episode, on Dask, and return a table of the scalars that it gives.

        It returns a dict of scalars, arrays and frame ranges, or one such value. With `store`, scalars and
        `range_NAME` become columns of the episode table, and arrays become `derived.NAME`; select again to see them.
        `errors="skip"` leaves out the episodes on which it raises. `missing_only` calls it only where what it
        stored earlier is missing or stale. `units` and `kinds` describe arrays by name: a kind is that of an action,
        such as "joint_deltas", or "episode" for one vector in place of a row for each frame.
        """
        from tabero_lake.curation.mapping import map_episodes

        return map_episodes(self._tracks, function, store, errors, missing_only, units or {}, kinds or {})

    def freeze(
        self,
        name: str,
        *,
        splits: Mapping[str, float] | None = None,
        seed: int = 0,
        group_by: str | Iterable[str] | None = None,
        stratify: str | Iterable[str] | None = None,
        hold_out: str | None = None,
        note: str | None = None,
    ) -> Selection:
        """Keep these episodes, with their table as it stands, as the set `name`, and return that set.

        `splits`, such as {"train": 0.9, "val": 0.1}, adds the column `split`. Variants of one demo stay
        together, and so do episodes that agree in the columns `group_by`. Each value of the columns `stratify`
        is in every split; by default that is each task, unless `group_by` is given. In both, "task" stands for
        a task. The episodes that meet the SQL condition `hold_out` become the split "test". An episode keeps
        the split that an earlier set with the same options gave it, and a dataset's own validation part stays out of
        training. `note` is kept with the set.
        """
        from tabero_lake.curation.freezing import freeze

        freeze(self._tracks, name, splits, seed, group_by, stratify, hold_out, note)
        repository = self._tracks.repository
        frozen = Tracks(Scope(repository, [Part.named(repository.view(), name)]))
        return Selection(frozen.changed(own_names=self._tracks.own_names))

    def during(self, name: str) -> Selection:
        """A view of the frames that are labelled with the range `name`. Each range is an episode in full.

        It has labels, results and a split of its own, and samples reach back before its start.
        """
        from tabero_lake.episodes.ranges import during

        return Selection(self._tracks.through(during, name))

    def cut_to_videos(self) -> Selection:
        """A view that ends each episode with its shortest video, taking videos and steps to start together."""
        return Selection(self._tracks.through(cut_to_videos))

    def trim_idle(self, *, pauses: int | None = None) -> Selection:
        """A view without the idle frames at each episode's ends. No gripper change or contact is ever cut.

        With `pauses`, a pause of at least that many frames within an episode is cut too, and the parts before
        and after it become episodes of their own.
        """
        from tabero_lake.training.trimming import trim_idle

        return Selection(self._tracks.through(trim_idle, pauses=pauses))

    def resample(self, rate: float, *, fps: float | None = None, approximate: bool = False) -> Selection:
        """A view at a lower `rate`, in Hz. `fps` is the recorded rate of episodes that record none.

        Each frame shows the recorded frame nearest in time, starting with the first. Its action stands for all
        the recorded ones up to the next frame: deltas are composed, and targets and gripper commands are the last.
        A rate that does not divide the recorded one, or that loses a brief gripper command, needs `approximate`.
        """
        from tabero_lake.training.resampling import resample

        return Selection(self._tracks.through(resample, rate, fps=fps, approximate=approximate))

    def samples(
        self,
        offsets: Mapping[str, int | Iterable[int] | Seconds],
        *,
        image_size: int | tuple[int, int] | None = None,
        letterbox: bool = False,
        cached: bool = False,
        normalize: Mapping[str, str] | None = None,
        statistics: Mapping[str, Mapping[str, Any]] | None = None,
        relative: bool | Mapping[str, str] = False,
        relative_frame: str = "base",
        align: str = "pre-action",
    ) -> Samples:
        """One training sample for each frame, with each name at its own `offsets`, in frames or in `seconds`.

        A list of offsets gives a time axis, and an integer none. Past an episode's ends the edge frame repeats, a
        delta is zero, and `NAME_is_pad` is true. Samples also hold `task`, `episode_index`, `frame_index`,
        `episode_id` and `recorded_frame`. A frame in which a lag leaves a name without a value is left out.
        The action at offset 0 is the one that follows the frame's observation, also where the recorder observes after
        acting, unless `align` is "recorded".

        Cameras are stretched to `image_size`, or with `letterbox` centred on black. `cached` reads them from the
        lake's lossy picture cache, and first builds what it lacks. `normalize` maps names to "mean_std", "min_max"
        or "quantile", by the selection's `statistics` or by the given ones. `relative` maps an absolute action to
        the state that it is made relative to; True means signal.action to signal.state. The state is subtracted, or
        with `relative_frame="tool"`, the pose is given in the tool's present frame.
        """
        from tabero_lake.recipes.pictures import Fit
        from tabero_lake.training.samples import samples

        fit = Fit.of(image_size, letterbox)
        return samples(
            self._tracks, offsets, fit, cached, normalize, statistics, relative, relative_frame, align
        )

    def statistics(
        self, names: str | Iterable[str] = ("signal.state", "signal.action")
    ) -> dict[str, dict[str, np.ndarray]]:
        """For each name, the exact min, max, mean, std, quantiles and count of each column, over all frames.

        In a set with splits they are those of its whole training part, whichever of its episodes are selected.
        Otherwise they are of the selected episodes, without a dataset's own validation part.
        """
        from tabero_lake.episodes.splits import of_training_part
        from tabero_lake.training.statistics import statistics

        return of_training_part(self._tracks.not_empty(), partial(statistics, names=names_in(names)))

    def windows(
        self,
        fields: str | Iterable[str],
        length: int,
        *,
        stride: int = 1,
        pad: bool = False,
        align: str = "pre-action",
    ) -> Windows:
        """Windows of `length` frames that start every `stride` frames and never cross an episode's end.

        With `pad`, windows start up to an episode's last frame and repeat it, and the key "mask" is True where
        a frame is real. `align` is as in `samples`.
        """
        from tabero_lake.training.windows import Windows

        return Windows(self._tracks, fields, length, stride, pad, align)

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

        asked = track_of(query) if isinstance(query, Episode) else query
        if isinstance(asked, Track):
            asked = asked.with_names(self._tracks.own_names)
        return similar(self._tracks, asked, names, start=start, stop=stop, k=k, plot=plot)


def tracks_of(selection: Selection) -> Tracks:
    return selection._tracks
