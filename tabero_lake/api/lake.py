"""The lake at one root."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabero_lake.api import pipeline
from tabero_lake.api.collection import Collection
from tabero_lake.api.reading import Names, Reading, is_table, run_named
from tabero_lake.api.rules import RULES
from tabero_lake.api.selection import Selection
from tabero_lake.episodes.episode import Episode, track_of
from tabero_lake.errors import UsageError, warn
from tabero_lake.model.text import listed
from tabero_lake.runtime.files import PICTURE, TABLE, PathLike, check_not_input, check_suffix
from tabero_lake.runtime.location import locate
from tabero_lake.store import garbage
from tabero_lake.store.garbage import Freed
from tabero_lake.store.repository import Repository

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from tabero_lake.audit import AuditResult
    from tabero_lake.curation.annotating import Annotated
    from tabero_lake.export.summary import ExportSummary
    from tabero_lake.graph import Graph
    from tabero_lake.ingest.copying import Copied
    from tabero_lake.ingest.dropping import Dropped
    from tabero_lake.ingest.report import IngestReport
    from tabero_lake.review.server import Review
    from tabero_lake.rollouts.comparing import Comparison
    from tabero_lake.rollouts.storing import RolloutReport
    from tabero_lake.safety import SafetyResult, Thresholds
    from tabero_lake.safety.thresholds import ThresholdsLike
    from tabero_lake.scoring import ScoreResult
    from tabero_lake.training.cache import Cached
    from tabero_lake.verify.problems import Verification


class Lake(Reading):
    """`Lake(root, workers=None, progress=False)` opens the lake in a folder or at an s3:// URL.

    `root` defaults to $TABERO_LAKE_ROOT, else the working folder.
    Jobs run on the current `distributed.Client` if there is one, and otherwise on local processes.
    `workers` asks for that many local processes, and 1 keeps the work in this one. `progress` shows bars.
    Every call sees the latest commit. Wherever a method takes `names`, give collections or sets by name,
    or a selection; None is every collection.
    """

    # Bringing data in

    def ingest(
        self,
        paths: PathLike | Iterable[PathLike] | Iterable[Mapping[str, Any]],
        name: str | None = None,
        *,
        source: str | None = None,
        fps: float | None = None,
        task: str | None = None,
        signals: Mapping[str, str] | None = None,
        keep: int | None = None,
        restore: bool = False,
        replace: bool = False,
        videos_in_order: bool = False,
        cut: str | float | None = None,
        clock: str | None = None,
        msgs: PathLike | None = None,
        recover: bool = False,
    ) -> IngestReport:
        """Add what is new or changed in these files and folders to the collection `name`.

        `name` defaults to the first path's name. `source` overrides the detected recorder. `fps` and `task`
        are for episodes that record no rate or instruction, and `signals` is as in `name_signals`.
        A file or demo that is refused gives a warning and is listed in the report; if nothing at all could
        be taken, a LakeError is raised. `keep` frees all but the collection's latest so many versions.
        `restore` brings back episodes of these files that were dropped. With `replace`, an unrelated demo at an
        episode's place drops that episode; otherwise both stay. `videos_in_order` says that a replay ran one
        environment, so that its k-th video is demo k's.

        `paths` may also be any iterable of episodes, each a dict, which is consumed one at a time.
        A robot log's frames tick at `fps`. `cut` divides it by a marker topic, or at gaps of so many seconds.
        `clock` is "auto", "stamp" or "log", `msgs` is a folder of .msg definitions, and `recover` takes what
        can be read of a log that is cut or damaged.
        """
        from tabero_lake.ingest.draft import Options
        from tabero_lake.ingest.job import ingest
        from tabero_lake.sources.logs.framing import Framing

        options = Options(
            source and source.lower(),
            None if fps is None else float(fps),
            task,
            restore,
            replace,
            videos_in_order,
            Framing.given(fps, cut, clock, msgs, recover),
        )
        spared = garbage.Spared.of(keep, None)
        report = ingest(self._repository, self._runner, paths, name, options, signals or {})
        if keep is not None:
            garbage.collect(self._repository, spared, only=report.collection)
        return report

    def signals(self, name: str) -> pd.DataFrame:
        """Where the jobs find each signal in a collection: `signal`, `binding` and the number of `episodes`.

        Each topic of a log follows, with the field that times it, and why.
        """
        from tabero_lake.ingest.naming import signal_table

        return signal_table(self._repository.view().snapshot(name))

    def name_signals(self, name: str | Collection | Selection, signals: Mapping[str, str | None]) -> None:
        """Say where a signal is, and correct it: {"net_force": "obs.force:tare=10,scale=0.001"}. Every job sees it.

        Given a collection's name, it holds for every episode that has the source, now or later; given a selection,
        for those episodes. A source is any name, or several joined by "+". A signal that the lake does not know
        becomes the new name `signal.NAME`. None takes an earlier choice back. The recording stays as it is.
        """
        from tabero_lake.ingest.naming import episodes_to_name, name_signals

        with self._repository.job(uses_workers=False) as job:
            if isinstance(name, Selection):
                chosen = episodes_to_name(self._chosen(job, name))
            else:
                chosen = dict.fromkeys(job.names(name.name if isinstance(name, Collection) else listed(name)))
            name_signals(job, self._repository, chosen, signals)

    def verify(self, names: Names = None, *, sources: bool = False) -> Verification:
        """Check stored files against their checksums, and with `sources`, every value against its recording."""
        from tabero_lake.verify.job import verify

        with self._repository.job() as job:
            if not isinstance(names, Selection | Collection):
                return verify(job, self._runner, names, sources)
            chosen = self._chosen(job, names)
            parts = [part.name for part in chosen.scope.parts if part.frozen or part.name in chosen.pins]
            return verify(job, self._runner, parts, sources, list(chosen.pins.values()))

    def run(
        self,
        paths: PathLike | Iterable[PathLike],
        name: str | None = None,
        *,
        source: str | None = None,
        fps: float | None = None,
        task: str | None = None,
        signals: Mapping[str, str] | None = None,
        threshold_max: float | None = None,
        threshold_rms: float | None = None,
        thresholds: ThresholdsLike | None = None,
        where: str | None = None,
        codebase_version: str | None = None,
        knn: str = "auto",
        exports: PathLike | None = None,
        align: str = "pre-action",
        cut: str | float | None = None,
        clock: str | None = None,
        msgs: PathLike | None = None,
        recover: bool = False,
    ) -> pipeline.RunReport:
        """Ingest, measure safety, export to LeRobot and RLDS, and build the graph, with those methods' options.

        `where` selects the episodes of the exports and the graph. Their files go to `lerobot/NAME`,
        `rlds/NAME` and `graph/NAME` in `exports`, by default the root's `exports` folder, and replace those
        of an earlier run.
        """
        from tabero_lake.safety.rules import choose_rule

        choose_rule(threshold_max, threshold_rms, thresholds)
        out = pipeline.exports_folder(self._repository, exports)
        ingested = self.ingest(
            paths,
            name,
            source=source,
            fps=fps,
            task=task,
            signals=signals,
            cut=cut,
            clock=clock,
            msgs=msgs,
            recover=recover,
        )
        name = ingested.collection
        safety = self.safety(
            name, threshold_max=threshold_max, threshold_rms=threshold_rms, thresholds=thresholds
        )
        steps = pipeline.Steps(out, name)
        lerobot = steps.attempt(
            "lerobot",
            partial(
                self.export_lerobot,
                name,
                out / "lerobot" / name,
                codebase_version=codebase_version,
                where=where,
                align=align,
                force=True,
            ),
        )
        rlds = steps.attempt(
            "rlds", partial(self.export_rlds, name, out / "rlds", where=where, align=align, force=True)
        )
        if (earlier := self._repository.view().state.graphs.get("graph")) and set(earlier.built_from) != {
            name
        }:
            warn(f"the lake's graph 'graph', of {', '.join(earlier.built_from)}, gives way to that of {name}")
        graph = steps.attempt(
            "graph", partial(self.build_graph, name, out=out / "graph" / name, where=where, knn=knn)
        )
        return pipeline.RunReport(ingested, safety, lerobot, rlds, graph, steps.skipped)

    def drop(self, names: Names, *, where: str | None = None) -> Dropped:
        """Make a new version without these episodes. Those after them get lower indices, and keep their ids.

        Their labels are kept, and ingesting their files again leaves them out unless you pass `restore=True`.
        """
        from tabero_lake.ingest.dropping import drop

        with self._repository.job() as job:
            return drop(job, self._chosen(job, names, where))

    def copy(self, names: Names, to: PathLike, *, where: str | None = None, restore: bool = False) -> Copied:
        """Put episodes into the lake at `to`, a folder or an s3:// prefix, with their videos, labels and results.

        A set goes along whole, with its splits. Run it again to top the copy up: where both lakes have a value,
        the newer one holds. Episodes that were dropped there stay out, unless `restore` is set.
        """
        from tabero_lake.ingest.copying import copy

        with self._repository.job() as job:
            target = Repository(locate(to), self._runner, RULES)
            return copy(self._chosen(job, names, where), target, restore=restore)

    # Labels and computed values

    def annotate(
        self,
        episodes: Names | Episode | pd.DataFrame | PathLike,
        values: Mapping[str, Any] | None = None,
        /,
        *,
        where: str | None = None,
        frames: str | None = None,
        within: Names = None,
        encoding: str | None = None,
        overwrite: bool = False,
        **labels: Any,
    ) -> Annotated:
        """Label episodes: `lake.annotate(selection, keep=False, note="slips")`. None takes a label off.

        `values` holds more labels, for names that cannot be keywords. `range_NAME=(start, stop)` labels frames,
        and `frames="NAME"` adds the frames that the selection has in view to that range. A label `language`
        or `success` overrides the recorded one for every job.

        `episodes` may instead be a DataFrame or a file, with `collection`, `episode_id` or `episode_index`,
        and a column for each label. Its rows are sought `within` these names; `encoding` is that of a CSV
        file that is not Unicode. A table that may be too old, as when it would undo a newer label or has only
        indices from before a drop, needs `overwrite`.
        """
        from tabero_lake.curation import annotating, importing
        from tabero_lake.episodes.matching import KEYS
        from tabero_lake.runtime.sheets import read_sheet

        labels = {**(values or {}), **labels}
        with self._repository.job(uses_workers=False) as job:
            # No collection has a dot in its name.
            if (
                is_table(episodes)
                or isinstance(episodes, os.PathLike)
                or (isinstance(episodes, str) and "." in episodes)
            ):
                if labels or frames:
                    raise UsageError(
                        "a table brings its own labels; to label the episodes that it lists, select them"
                    )
                sheet = read_sheet(episodes, KEYS, encoding)
                return importing.annotate_from(job, self._chosen(job, within, where), sheet, not overwrite)
            if isinstance(episodes, Episode):
                chosen = self._select(job, episodes.collection).only(track_of(episodes))
                return annotating.annotate(job, chosen.where(where), labels, frames)
            return annotating.annotate(job, self._select(job, episodes, where), labels, frames)

    def review(self, names: Names = None, *, where: str | None = None, port: int | None = None) -> Review:
        """Start the review page in the background, on loopback. `where` fills its condition box."""
        from tabero_lake.review.server import Review
        from tabero_lake.review.session import Session

        given = None if names is None else self._select(self._repository.view(), names)
        limited = isinstance(names, Selection) or any(
            part.frozen for part in (given.scope.parts if given else ())
        )
        return Review(Session(self._repository, given, limited), where, port)

    def label_history(self, names: Names = None, *, where: str | None = None) -> pd.DataFrame:
        """Every change to the labels of these episodes: its `time`, the `label`, its `value` and the `earlier` one."""
        from tabero_lake.curation.annotating import history

        selection = self._select(self._repository.view(), names, where)
        changes = history(selection, where is None and not isinstance(names, Selection))
        return changes.sort_values("time", kind="stable", ignore_index=True)

    def diff(self, old: Names, new: Names) -> pd.DataFrame:
        """A row for each difference between two sets, collections, versions (`NAME@VERSION`) or selections.

        `change` is "added", "removed", "changed" (its recording, its corrections or the frames in view) or
        "relabelled" (a label or its split), and `detail` says what.
        """
        from tabero_lake.curation.differences import differences

        with self._repository.job() as job:
            sides = [self._select(job, names) for names in (old, new)]
            job.protect(pinned for side in sides for pinned in side.scope.pins.values())
            return differences(*sides)

    def stored(self, names: Names = None) -> pd.DataFrame:
        """The labels, computed columns, derived arrays and caches, and how many `episodes` have each."""
        from tabero_lake.curation.holdings import stored

        return stored(self._select(self._repository.view(), names).scope.pins)

    def forget(self, names: str | Iterable[str] | None, stored: str | Iterable[str]) -> None:
        """Remove computed columns, derived arrays or caches from collections, or those that sets have gained."""
        from tabero_lake.curation.holdings import forget

        with self._repository.job(uses_workers=False) as job:
            holders, sets = job.names(names, sets=True), job.state.sets
            spared = garbage.Spared(but=forget(job, holders, listed(stored)))
        for name in {
            each for holder in holders for each in (sets[holder].pins if holder in sets else [holder])
        }:
            garbage.collect(self._repository, spared, only=name)

    # Judging demos and policies

    def safety(
        self,
        names: Names = None,
        *,
        threshold_max: float | None = None,
        threshold_rms: float | None = None,
        thresholds: ThresholdsLike | None = None,
        out: PathLike | None = None,
    ) -> SafetyResult:
        """Judge the safety of these episodes (default: all), and store the results for `where=`.

        `threshold_max` and `threshold_rms` limit the peaks of the stored deformation series. `thresholds`
        chooses the per-asset rule, which recomputes deformation from the FEM nodes: give "softvtbench-v1",
        a file, a mapping of asset to threshold, or the result of `calibrate`. With neither, stored verdicts
        are kept and the other episodes follow their collection's last rule; if it has had none, `safe` is
        unknown. `out` also writes a row per episode as CSV, Parquet or JSON.
        """
        from tabero_lake.runtime.tables import write_table
        from tabero_lake.safety.job import judge
        from tabero_lake.safety.rules import choose_rule

        rule = choose_rule(threshold_max, threshold_rms, thresholds)
        check_suffix(out, *TABLE)
        check_not_input(out, [thresholds] if isinstance(thresholds, str | os.PathLike) else [])
        with self._repository.job() as job:
            result = judge(job, self._chosen(job, names), rule)
        if out is not None:
            write_table(result.table, out)
        return result

    def calibrate(
        self,
        sweeps: PathLike | Iterable[PathLike] | None = None,
        *,
        kappa: float | None = None,
        percentile: float | None = None,
        names: Names = None,
        out: PathLike | None = None,
    ) -> Thresholds:
        """Derive per-asset thresholds for `safety`; `out` also writes them in SoftVTBench's schema.

        From `sweeps` (JSON Lines files of compression trials), a threshold is `kappa` (default 0.5) times
        the asset's largest stable peak. With `percentile` instead, it is that percentile of the peaks of
        the successful episodes in the collections `names` (default: all), and is labelled as such.
        """
        from tabero_lake.safety.job import calibrate

        return calibrate(
            self._repository,
            lambda job: self._chosen(job, names),
            sweeps,
            kappa,
            percentile,
            names is not None,
            out,
        )

    def audit(self, names: Names = None, *, out: PathLike | None = None) -> AuditResult:
        """Look for faults in the recordings of these collections (default: all).

        The counts are stored, so that `where="audit_errors = 0"` leaves faulty episodes out. Duplicates are
        sought among all that the lake has audited. `out` also writes the findings as CSV, Parquet or JSON.
        """
        from tabero_lake.audit.job import audit
        from tabero_lake.runtime.tables import write_table

        check_suffix(out, *TABLE)
        with self._repository.job() as job:
            result = audit(job, self._chosen(job, names))
        if out is not None:
            write_table(result.table, out)
        return result

    def score(self, names: Names = None, *, where: str | None = None) -> ScoreResult:
        """Measure these episodes (default: all), and rank each among those of its task. Nothing is dropped.

        The columns are stored, so that `where="quality > 0.3"` keeps the best 70% of each task. They go stale
        when an episode of the task is added, dropped or corrected.
        """
        from tabero_lake.scoring.job import score

        with self._repository.job() as job:
            return score(job, self._chosen(job, names, where))

    def report(self, names: Names = None, *, out: PathLike) -> Path:
        """Write one self-contained HTML page on these collections (default: all), and return its path.

        It shows the results that `safety` and `audit` stored, and computes none of its own.
        """
        from tabero_lake.report.page import write_report

        check_suffix(out, ".html", ".htm")
        with self._repository.job(uses_workers=False) as job:
            write_report(self._chosen(job, names), out)
        return Path(out)

    def show(self, name: Names, episode: int, *, out: PathLike | None = None) -> Figure:
        """Draw one episode: its cameras, its markers at the peak, and its signals over time.

        The threshold is the one that `safety` last stored. The Matplotlib figure displays in a notebook;
        `out` also saves it as PNG, SVG or PDF.
        """
        from tabero_lake.report.comparison import draw_rollout
        from tabero_lake.report.episode import draw_episode
        from tabero_lake.runtime.style import save

        check_suffix(out, *PICTURE)
        with self._repository.job(uses_workers=False) as job:
            run = run_named(job, name)
            figure = (
                draw_rollout(self.evaluation(run)[episode])
                if run
                else draw_episode(self._chosen(job, name)[episode])
            )
        if out is not None:
            save(figure, out)
        return figure

    def rollouts(
        self,
        paths: PathLike | Iterable[PathLike],
        name: str,
        *,
        encoding: str | None = None,
        trained_on: str | None = None,
        seed: int | None = None,
        rerun: bool = False,
        partial: bool = False,
    ) -> RolloutReport:
        """Add what is new in a policy's evaluation to the run `name`.

        A path is the output of SoftVTBench, `lerobot-eval` or OpenVLA, or a table or JSON Lines file with a column
        `success`. `seed` is that of the trials that tell none. A trial that is there twice is refused; with `rerun`,
        its last finished attempt counts. So are cut lines and tasks that stop short, unless `partial`. `trained_on`
        names the set that the policy learnt from, so that `compare` checks for leaks unasked.
        """
        from tabero_lake.rollouts.storing import store

        return store(self._repository, paths, name, encoding, trained_on, seed, rerun, partial)

    def compare(
        self,
        runs: str | Iterable[Names],
        *,
        where: str | None = None,
        thresholds: ThresholdsLike | None = None,
        threshold: float | None = None,
        demos: Names = None,
        trained_on: Names = None,
        out: PathLike | Iterable[PathLike] = (),
    ) -> Comparison:
        """Compare policies. Each of `runs` is a run, or a collection or selection of recorded rollouts.

        `thresholds` limits `d_peak` by asset, as in `safety`, and `threshold` for all assets alike. `demos` adds
        those episodes' curve of safe success. `trained_on` counts the episodes that start from one of these
        demos; of a set with splits, from its "train" part. It defaults to each run's own set, or else to a set in
        `demos`. `out` names an HTML page, a table, or both.
        """
        from tabero_lake.api.policies import compare

        each = [runs] if isinstance(runs, Selection) else listed(runs)
        return compare(
            self, self._repository.view().state, each, where, thresholds, threshold, demos, trained_on, out
        )

    # Training and exports

    def cache(
        self,
        names: Names = None,
        *,
        image_size: int | tuple[int, int],
        where: str | None = None,
        letterbox: bool = False,
        cameras: str | Iterable[str] | None = None,
    ) -> Cached:
        """Build what the picture cache lacks, for `samples(..., cached=True)`. `cameras` default to all but depth."""
        from tabero_lake.recipes.pictures import Fit
        from tabero_lake.training.cache import cache

        return cache(
            self._chosen(self._repository.view(), names, where), Fit.of(image_size, letterbox), cameras
        )

    def export_lerobot(
        self,
        names: Names,
        out: PathLike,
        *,
        where: str | None = None,
        layout: str = "standard",
        codebase_version: str | None = None,
        fps: float | None = None,
        task: str | None = None,
        repo_id: str | None = None,
        robot_type: str | None = None,
        include: str | Iterable[str] = (),
        cameras: str | Iterable[str] | bool = True,
        image_size: int | tuple[int, int] | None = None,
        reencode: bool = False,
        vision_only: bool = False,
        gripper_action: str | None = None,
        align: str = "pre-action",
        force: bool = False,
        flatten: bool | None = None,
        libero_turn: bool = False,
        cut_to_videos: bool = False,
        leave_out: str | Iterable[str] = (),
        tolerance_s: float = 1e-4,
    ) -> ExportSummary:
        """Write episodes as a LeRobot dataset in `out`, a folder or an s3:// prefix.

        `layout` is "standard" or "softvtbench". `codebase_version` is "v3.0" or "v2.1"; by default the
        first for "standard" and the second for "softvtbench". `fps` is the rate of episodes that record none,
        and `task` is the instruction of episodes that have none. `include` adds names, each as "NAME" or
        "ALIAS=NAME". `cameras` names the cameras to keep, or is False for none. `image_size` is a side, or
        (height, width). H.264 is copied where the readers allow it, unless `reencode` asks for fast random
        access. `vision_only` leaves out all that is tactile. `gripper_action` ("measured" or "binary") is
        for "softvtbench". An observation that was recorded after its action is paired with the next action,
        unless `align` is "recorded". `force` replaces an earlier LeRobot dataset, once the new one is complete.

        What the export cannot carry stops it, until `leave_out` names that camera, field, note or table.
        `flatten` gives every tensor one axis, as LeRobot's own tools need, and is the default in v3.0.
        `libero_turn` shows cameras as openpi's LIBERO data does. `cut_to_videos` ends an episode with its shortest
        video. `tolerance_s` is what you will open the dataset with; long episodes need more. To trim, resample or
        keep labelled ranges, pass such a selection. A set's splits are kept, and the statistics are of its
        training part.
        """
        from tabero_lake.export.lerobot.job import export
        from tabero_lake.export.lerobot.options import LeRobotOptions
        from tabero_lake.export.staging import output_folder

        folder = output_folder(out, self.root)
        codebase_version = codebase_version or ("v2.1" if layout == "softvtbench" else "v3.0")
        chosen = LeRobotOptions.of(locals())
        with self._repository.job() as job:
            return export(self._runner, self._chosen(job, names, where), folder, chosen, force)

    def export_rlds(
        self,
        names: Names,
        out: PathLike,
        *,
        where: str | None = None,
        layout: str = "standard",
        dataset_name: str | None = None,
        fps: float | None = None,
        task: str | None = None,
        state_encoding: str | None = None,
        action_encoding: str | None = None,
        action_source: str | None = None,
        include: str | Iterable[str] = (),
        cameras: Mapping[str, str | None] | bool = True,
        image_size: int | tuple[int, int] | None = None,
        drop_noops: bool = False,
        vision_only: bool = False,
        align: str = "pre-action",
        force: bool = False,
        cut_to_videos: bool = False,
        leave_out: str | Iterable[str] = (),
    ) -> ExportSummary:
        """Write episodes as an RLDS dataset in `out/dataset_name/1.0.0`.

        `layout` is "standard" or "libero". `dataset_name` defaults to the first collection's name.
        `state_encoding` is "pos_euler", "pos_quat", "joint" or "none", `action_encoding` "eef_pos" or
        "joint_pos", and `action_source` "commanded" or "achieved"; each defaults to the first that the
        recordings support. `cameras` maps slots ("primary", "secondary", "wrist", and each with "depth_" in
        front) to a camera's name or None; False leaves out all cameras. `drop_noops` drops steps that neither
        move nor change the gripper. The other options are those of `export_lerobot`.
        """
        from tabero_lake.export.rlds.job import export
        from tabero_lake.export.rlds.options import RldsOptions
        from tabero_lake.export.staging import output_folder

        folder = output_folder(out, self.root)
        chosen = RldsOptions.of(locals())
        with self._repository.job() as job:
            return export(self._runner, self._chosen(job, names, where), folder, chosen, force)

    def export_hdf5(
        self,
        names: Names,
        out: PathLike,
        *,
        where: str | None = None,
        renumber: bool = False,
        force: bool = False,
    ) -> ExportSummary:
        """Write HDF5 demos in their own layout in `out`, a folder or an s3:// prefix.

        Each source file becomes a file of the same name that holds only the selected demos, with their attributes,
        masks and videos. A set's splits become masks. Demos keep their numbers, unless `renumber` numbers those of
        each file from 0. `force` replaces an earlier HDF5 export, once the new one is complete.
        """
        from tabero_lake.export.hdf5 import export

        with self._repository.job() as job:
            return export(self._chosen(job, names, where), out, renumber=renumber, force=force)

    # Graphs

    def build_graph(
        self,
        names: Names = None,
        *,
        name: str = "graph",
        out: PathLike | None = None,
        suite: str | Iterable[str] | None = None,
        where: str | None = None,
        knn: str = "auto",
        task_by: str | Iterable[str] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> Graph:
        """Build one demonstration graph from these collections (default: all), and store it as `name`.

        `suite` and `where` narrow the episodes; the suites "long", "object", "spatial" and "goal" stand for
        LIBERO's. `out` is a folder that also gets `g_nodes.npz` and `g_edges.npz`. `knn` is "auto", "exact",
        "approx" or "pynndescent", and the same `seed` gives the same graph. `task_by` names the columns of the episode
        table that make a task within a collection, in place of the source file or the instruction.

        `on` names the features in which neighbours are near, in place of the joints, and `dims` the number of
        values to project them to. With `one_pool`, a sibling may be any node of another demo. `arm` takes one arm
        of several. The other `options` are `coarsen=5`, `dilations=(1, 2, 4, 8, 16)`, `k_sibling=8`, `k_align=4`,
        `nbins_align=20`, `kernel_bw=0.15` and `grip_open_thr=0.035`.

        Episodes without finite joints, or of under two frames, are left out with a warning.
        """
        from tabero_lake.graph import job as graphs
        from tabero_lake.graph.design import Design

        design = Design.from_options(knn, seed, task_by, options)
        with self._repository.job() as job:
            return graphs.run(
                job, self._runner, name, graphs.in_suites(self._chosen(job, names, where), suite), design, out
            )

    def build_suite_graphs(
        self,
        names: Names = None,
        *,
        name: str = "graph",
        out: PathLike | None = None,
        suite: str | Iterable[str] | None = None,
        where: str | None = None,
        knn: str = "auto",
        task_by: str | Iterable[str] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> dict[str, Graph]:
        """As `build_graph`, with a graph for each suite: `NAME_SUITE` in the lake, and files in `out/SUITE`.

        Returns the graphs by suite. Each is published as soon as it is built.
        """
        from tabero_lake.graph import job as graphs
        from tabero_lake.graph.design import Design

        design = Design.from_options(knn, seed, task_by, options)
        with self._repository.job() as job:
            selection = graphs.in_suites(self._chosen(job, names, where), suite)
            return graphs.run_per_suite(job, self._runner, name, selection, design, out)

    def graph(self, name: str = "graph", *, allow_stale: bool = False) -> Graph:
        """Open a stored graph, whose arrays are read on first use. A stale one answers only with `allow_stale`."""
        from tabero_lake.graph.job import load

        return load(name, self._repository.view().graph(name), self._repository, allow_stale)

    # Upkeep

    def versions(self, name: str) -> list[dict[str, int | str]]:
        """A collection's kept versions, oldest first: `number`, `id`, `created`, `episodes` and `frames`."""
        view = self._repository.view()
        return [version.summary() for version in view.state.collections[view.snapshot(name).name].versions]

    def remove(self, name: str, *, graph: bool = False) -> None:
        """Delete a collection with all its versions and results, a frozen set or a run; with `graph`, a graph."""
        garbage.remove(self._repository, name, graph=graph)

    def gc(
        self,
        *,
        keep: int | None = None,
        older_than: float | str | timedelta | None = None,
        dry_run: bool = False,
    ) -> Freed:
        """Free abandoned work, and what has not been current for 7 days. Sets and running jobs are safe.

        `older_than` replaces the 7 days: a number of days, text such as "12h", or a timedelta. `keep` alone frees
        all but each collection's latest so many versions, however recent; with `older_than`, both are spared.
        """
        return garbage.collect(self._repository, garbage.Spared.of(keep, older_than), dry_run=dry_run)

    def rebuild_catalog(self) -> None:
        """Restore a lost, damaged or forked `catalog.yaml` from `lake/`, and the tables that follow from others."""
        self._repository.rebuild()
