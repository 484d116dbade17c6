"""Copies each episode's MP4s into the lake, still encoded. A joined one is cut into its episodes."""

import io
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tabero_lake.errors import DamagedLake, warn
from tabero_lake.ingest.draft import Draft
from tabero_lake.ingest.report import Outcome
from tabero_lake.ingest.scan import CHANGED_WHILE_READ
from tabero_lake.model.videos import Video
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.runtime.video import VideoInfo, VideoReader
from tabero_lake.sources import files, limits
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.container import Refusal, VideoSource
from tabero_lake.sources.pairing import FAILED, Pairing, count_frames, pairings
from tabero_lake.store.checksums import digest
from tabero_lake.store.records import EpisodeRecord
from tabero_lake.store.rows import episode_row, rate_of_videos

_VIDEOS_PER_TASK = 16
_TELLING = ("refused", "ingested", "unchanged")  # a joined video gets the first that any of its episodes has
_WORTH = {"unreadable": 0, "wrong_length": 1, "failed": 1, "unconfirmed": 1, "ok": 2}


class _Copy(NamedTuple):
    episode: int
    name: str
    source: VideoSource
    steps: int
    fps: float | None
    earlier: Video | None
    folder: Location
    file: str
    mends: bool  # the file of `earlier` is damaged


def attach_videos(draft: Draft, folder: Location, version: str, runner: Runner) -> dict[str, Outcome]:
    """Update the draft's episodes. Returns what became of each video, by its resolved path."""
    outcomes: dict[str, Outcome] = {}
    by_file: dict[str, list[_Copy]] = defaultdict(list)
    resolved = cache(files.resolved)
    held = {(each.source, each.stamp): each for one in draft.records.episodes for each in one.videos.values()}

    def frames_of(source: VideoSource) -> int:
        known = held.get((resolved(source.path), source.stamp))
        return known.frames if known else count_frames(source)

    paired = list(_pairings(draft, frames_of))
    claims = _claims(draft, paired, resolved)
    for index, found, _ in paired:
        _forget_mended_failures(draft, index, found)
        record = draft.records.episodes[index]
        for number, (name, source) in enumerate(found.items()):
            source = source._replace(path=resolved(source.path))
            if len(rivals := claims[source.path]) > 1 and not source.span:
                fitting = [mark for mark, steps in rivals.items() if steps == frames_of(source)]
                source = source._replace(guessed=source.guessed or fitting != [record.mark])
            outcomes[source.path] = Outcome(source.path, None, "unchanged")
            earlier = record.videos.get(name)
            if not _is_current(draft, earlier, source):
                fps = episode_row(record, draft.records.sources[record.source])["fps"]
                file = f"{version}/videos/{index}/{_file_name(name, number)}.mp4"
                by_file[source.path].append(
                    _Copy(
                        index,
                        name,
                        source,
                        record.num_frames,
                        fps,
                        earlier,
                        folder,
                        file,
                        bool(earlier and earlier.file in draft.damaged),
                    )
                )

    strays, each_file = _strays(draft), list(by_file.values())
    results = runner.in_batches(_copy_all, each_file, _VIDEOS_PER_TASK, "Copying videos", map(len, each_file))
    for copy, result in zip((copy for copies in by_file.values() for copy in copies), results, strict=True):
        if isinstance(result, Video) and (owner := _other_owner(draft, copy, result, strays)):
            result = f"it shows {owner}, whose demo no longer has this number; rename or record it again"
        outcome = _take(draft, copy, result)
        outcomes[outcome.file] = min(
            outcomes[outcome.file], outcome, key=lambda each: _TELLING.index(each.status)
        )
    for index, _, expected in paired:
        record = draft.records.episodes[index]
        if record.videos and not expected:
            continue  # nothing is known of what it should have
        if (missing := _missing(expected, record.videos)) != record.missing_videos:
            draft.revise(index, missing_videos=missing)
    _warn_about_rates(draft, [pairing.episode for pairing in paired])
    return outcomes


def _claims(draft: Draft, paired: list[Pairing], resolved: Callable[[str], str]) -> dict[str, dict[str, int]]:
    """Files that share a task's folder lay claim to the same videos. By video, the steps of each distinct motion."""
    claims: dict[str, dict[str, int]] = defaultdict(dict)
    found, exists = {index: videos for index, videos, _ in paired}, cache(files.exists)
    for index, record in enumerate(draft.records.episodes):
        source, paths = draft.records.sources[record.source], []
        if index in found:
            paths = [resolved(video.path) for video in found[index].values()]
        elif paired and record.videos and not source.is_former and exists(source.path):
            paths = [video.source for video in record.videos.values()]
        for path in paths:
            claims[path][record.mark] = record.num_frames
    return claims


def _strays(draft: Draft) -> dict[str, list[tuple[str, str, str]]]:
    """Videos are paired by number, and may stay behind when demos are renumbered or recorded again.

    By digest, those whose demo has left its place or was dropped: its id, its name now, and the video's source.
    """
    found = defaultdict(list)
    for record in draft.records.episodes:
        lost = draft.records.sources[record.source].is_former
        for video in record.videos.values() if lost or not record.id.endswith(record.demo) else ():
            if not video.span and video.frames:
                found[video.digest].append((record.id, "" if lost else record.demo, video.source))
    for dropped in draft.records.dropped.values():
        for each in dropped.videos:
            found[each].append((dropped.id, dropped.demo, ""))
    return found


def _other_owner(
    draft: Draft, copy: _Copy, video: Video, strays: dict[str, list[tuple[str, str, str]]]
) -> str | None:
    if copy.earlier and copy.earlier.digest == video.digest:
        return None
    own, owners = draft.records.episodes[copy.episode], strays.get(video.digest, ())
    others = (
        id_
        for id_, demo, source in owners
        if id_ != own.id and demo != own.demo and source in ("", video.source)
    )
    return next(others, None)


def _pairings(draft: Draft, frames_of: Callable[[VideoSource], int]) -> Iterator[Pairing]:
    """Of the sources that this ingest found."""
    by_source: dict[str, dict[int, EpisodeRecord]] = defaultdict(dict)
    for index, record in enumerate(draft.records.episodes):
        by_source[record.source][index] = record
    for key, episodes in by_source.items():
        if homes := [path for path in (draft.found_at.get(key), *draft.copies.get(key, ())) if path]:
            source = draft.records.sources[key]
            yield from pairings(homes, ADAPTERS[source.format], episodes, source.videos_in_order, frames_of)


def _is_current(draft: Draft, earlier: Video | None, source: VideoSource) -> bool:
    if earlier is None or earlier.file in draft.damaged:
        return False
    if (earlier.source, earlier.span, earlier.kind, earlier.quantisation) != (
        source.path,
        source.span,
        source.kind,
        source.quantisation,
    ):
        return False
    if earlier.status not in ("failed", "unreadable") and source.guessed != (earlier.status == "unconfirmed"):
        return False
    if source.own_rate and earlier.status == "wrong_length":
        return False  # --fps may have come since
    return (
        earlier.stamp == source.stamp
        or draft.seen.digest(source.path + source.span, source.stamp) == earlier.digest
    )


def _file_name(name: str, number: int) -> str:
    """A dataset's key may be any text."""
    return (
        name if name.replace(".", "_").isidentifier() and name.isascii() and len(name) < 200 else str(number)
    )


def _take(draft: Draft, copy: _Copy, result: Video | str) -> Outcome:
    path, earlier = copy.source.path, copy.earlier
    if isinstance(result, str):
        return Outcome(path, None, "refused", result)
    record = draft.records.episodes[copy.episode]
    videos = record.videos | {copy.name: result}
    if (
        earlier is None
        or result._replace(source=earlier.source, stamp=earlier.stamp, span=earlier.span) != earlier
    ):
        draft.revise(copy.episode, videos=videos)
        return Outcome(path, None, "ingested", "" if result.status == "ok" else result.status)
    if (earlier.source, earlier.span) == (path, result.span):
        # One that was merely touched is no reason for a new version.
        if earlier.stamp != result.stamp:
            draft.seen.remember(path + result.span, result.stamp, result.digest)
    else:
        # It was moved, so results stay current.
        draft.records.episodes[copy.episode] = replace(record, videos=videos)
    return Outcome(path, None, "unchanged")


def _forget_mended_failures(draft: Draft, index: int, listed: Collection[str]) -> None:
    """A replay that was run again with success takes the place of the failed one."""
    videos = draft.records.episodes[index].videos
    kept = {name: video for name, video in videos.items() if not name.startswith(FAILED)}
    if kept != videos and listed and not any(name.startswith(FAILED) for name in listed):
        draft.revise(index, videos=kept)


def _missing(expected: set[str], held: Collection[str]) -> tuple[str, ...]:
    def stream(name: str) -> str:
        return name.removeprefix(FAILED).replace("_tactile_rgb", "_markers_rgb")

    if not expected and not held:
        return ("all videos",)
    return tuple(sorted(set(map(stream, expected)) - set(map(stream, held))))


def _warn_about_rates(draft: Draft, indices: list[int]) -> None:
    """Videos do not settle the rate, as Tabero encodes all at 20 fps, but they can contradict an assumed one."""
    for record in (draft.records.episodes[index] for index in indices):
        source = draft.records.sources[record.source]
        if (rate := rate_of_videos(record)) and not episode_row(record, source)["fps"]:
            usual = record.facts["default_fps"]
            warn(
                f"{source.path} records no rate, and its videos have {rate:g} fps where {usual:g} Hz is usual, so "
                f"its rate is unknown; ingest it again with --fps {rate:g} or --fps {usual:g}"
            )
            return


def _copy_all(by_file: list[list[_Copy]]) -> list[Video | str]:
    """Worker side. A text says why a video was refused."""
    return [result for copies in by_file for result in _copy_file(copies)]


def _copy_file(copies: list[_Copy]) -> list[Video | str]:
    pieces = zip(copies, _pieces([copy.source for copy in copies]), strict=True)
    return [piece if isinstance(piece, str) else _keep(copy, *piece) for copy, piece in pieces]


def _pieces(sources: list[VideoSource]) -> Iterator[tuple[bytes, int | None] | str]:
    """Of one file. A fault in reading it refuses a video, while one in writing the lake ends the job."""
    file = files.place(sources[0].path)
    with ExitStack() as stack:
        joined = None
        if sources[0].span:
            with suppress(Refusal, OSError):
                joined = stack.enter_context(VideoReader(stack.enter_context(file.open())))
        for source in sources:
            try:
                # The bytes of an unreadable joined file are of no use to any one episode.
                piece = (b"", 0) if source.span and not joined else _piece(file, joined, source.span)
                yield piece if file.status()[1] == source.stamp else CHANGED_WHILE_READ
            except Refusal as error:
                yield str(error)
            except OSError as error:
                yield f"unreadable: {error.strerror}"


def _piece(file: Location, joined: VideoReader | None, span: str) -> tuple[bytes, int | None]:
    """An MP4 of one episode, and its number of frames if it was cut."""
    size = file.status()[0]
    frames, total = (joined.between(span), joined.info.frames) if joined else (range(1), 1)
    if size * len(frames) > limits.VIDEO_BYTES * max(1, total):
        raise Refusal(f"past the limit of {limits.VIDEO_BYTES:,} bytes in one episode's video")
    if not frames:
        return b"", 0
    return (joined.cut(frames), len(frames)) if joined and len(frames) < total else (file.read(), None)


def _keep(copy: _Copy, data: bytes, cut_to: int | None) -> Video | str:
    video, earlier = _described(copy, data, cut_to), copy.earlier
    if earlier and earlier.digest == video.digest:
        if copy.mends:
            (copy.folder / earlier.file).replace(data)
        return video._replace(file=earlier.file)
    if earlier and not copy.mends and (fault := _worse(video, earlier, data)):
        return f"it changed, and {fault}; the lake keeps its earlier copy"
    (copy.folder / copy.file).write(data)
    return video


def _described(copy: _Copy, data: bytes, cut_to: int | None) -> Video:
    source, stride = copy.source, 1
    try:
        with VideoReader(io.BytesIO(data)) as reader:
            info = reader.info
    except Refusal:
        info, status = VideoInfo(0, 0, 0, "", None), "unreadable"
    else:
        # A cut may end with frames that the last ones are decoded from.
        info = info._replace(frames=min(info.frames, cut_to or info.frames))
        if source.own_rate and info.fps and copy.fps and (ratio := round(info.fps / copy.fps)):
            in_step = abs(info.fps / copy.fps - ratio) * copy.steps < 0.5
            if in_step and info.frames > (copy.steps - 1) * ratio:
                info, stride = info._replace(frames=copy.steps, fps=info.fps / ratio), ratio
        status = "unconfirmed" if source.guessed else "ok" if info.frames == copy.steps else "wrong_length"
    status = "failed" if copy.name.startswith(FAILED) else status
    video = Video(status, *info, copy.file, digest(data), source.path, source.stamp)
    return video._replace(kind=source.kind, quantisation=source.quantisation, stride=stride, span=source.span)


def _worse(video: Video, earlier: Video, data: bytes) -> str | None:
    """Why a changed source must not take the place of the lake's copy."""
    if (video.status, earlier.status) == ("unconfirmed", "ok"):
        return "may now be another demo's"
    if _WORTH[video.status] < _WORTH[earlier.status] or (earlier.frames and not video.frames):
        return (
            f"now has {video.frames} frames in place of {earlier.frames}"
            if video.frames
            else "is now unreadable"
        )
    if earlier.status == "ok":
        try:
            with VideoReader(io.BytesIO(data)) as reader:
                deque(reader.frames(range(reader.info.frames)), 0)
        except DamagedLake as error:
            return str(error)
    return None
