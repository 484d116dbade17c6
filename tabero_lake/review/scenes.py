"""What the page shows of one episode: its curves at once, and its pictures and touch as a stream of frames."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.signals import Signals, readable
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import view_of
from tabero_lake.errors import LakeError, Unsupported
from tabero_lake.model.columns import LOW_SCORE
from tabero_lake.physics.deformation import aligned_nodes, reference_diagonal
from tabero_lake.report.panels import story
from tabero_lake.review import curves

MOST_FRAMES = 100_000
_MOST_NODES = 1200
_SIDE, _THUMBNAIL = 480, (96, 72)
_FRAMES_PER_WRITE = 8
_SAMPLED_FRAMES = 32
# What reading damaged data raises.
_UNREADABLE = (LakeError, OSError, ValueError)


def describe(episode: Track) -> dict[str, Any]:
    """An episode that cannot be shown says why, and can still be judged and passed."""
    try:
        scene = _scene(episode)
    except _UNREADABLE as error:
        scene = {"trouble": str(error), "frames": 0, "cameras": [], "panels": [], "peaks": [], "names": []}
    row = {name: _finite(value) for name, value in episode.row.items() if value is not None}
    findings = json.loads(row.pop("audit_findings", None) or "[]")
    return scene | {"row": row, "revision": episode.revision, "findings": findings, "low": _low(episode)}


def _low(episode: Track) -> list[dict[str, int]]:
    """The frames behind a low score. They are stored as recorded frames, and the page counts a stretch's own."""
    view = view_of(episode)
    stored = json.loads(episode.row.get(LOW_SCORE) or "[]") if episode.row.get("score_reason") else []
    spans = [
        (max(0, view.first_from(start)), min(view.count, view.first_from(stop))) for start, stop in stored
    ]
    return [{"start": start, "stop": stop} for start, stop in spans if start < stop]


def _scene(episode: Track) -> dict[str, Any]:
    if not episode.num_frames:
        raise Unsupported("No frames")
    if episode.num_frames > MOST_FRAMES:
        raise Unsupported(f"{episode.label} is past the page's limit of {MOST_FRAMES:,} frames")
    signals = episode.signals
    found, (panels, peaks) = readable(signals, "markers", "fem_nodes"), story(episode, signals)
    return {
        "frames": episode.num_frames,
        "cameras": [{"name": camera.name, "kind": camera.kind} for camera in _cameras(signals)],
        "markers": _marker_scale(found["markers"]) if "markers" in found else None,
        "nodes": _node_scale(_at_rest(episode), found["fem_nodes"]) if "fem_nodes" in found else None,
        "panels": [curves.plain(panel, episode.num_frames) for panel in panels],
        "peaks": peaks,
        "names": [name for name in episode.names if curves.is_curve(episode, name)],
        "streams": [name for name, field in episode.fields.items() if field.clock],
    }


def frames(episode: Track, start: int, stop: int) -> Iterator[bytes]:
    """For each frame a JPEG of each camera, the markers and the nodes, each after its length in four bytes.

    Pictures are numbered here and drawn on a canvas, since a browser's own player cannot promise a frame.
    """
    signals, numbers = episode.signals, np.arange(episode.num_frames)[start:stop]
    streams = [_jpegs_or_trouble(camera, numbers) for camera in _cameras(signals)]
    found = readable(signals, "markers", "fem_nodes")
    if "markers" in found:
        streams.append(frame.astype("<f4").tobytes() for frame in found["markers"][start:stop])
    if "fem_nodes" in found:
        rest = _at_rest(episode)
        streams.append(_node_bytes(rest, nodes) for nodes in found["fem_nodes"][start:stop])
    pending = bytearray()
    for count, parts in enumerate(zip(*streams, strict=True)):
        pending += b"".join(struct.pack("<I", len(part)) + part for part in parts)
        if not count % _FRAMES_PER_WRITE:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending)


def thumbnail(episode: Track) -> bytes:
    """The first picture or, without a camera, the shape of the motion."""
    signals, picture = episode.signals, Image.new("RGBA", _THUMBNAIL)
    if episode.num_frames and (cameras := _cameras(signals)):
        picture = _visible(frame := cameras[0].take([0])[0], _span(frame))
        picture.thumbnail(_THUMBNAIL)
    elif episode.num_frames:
        found = readable(signals, "ee_position") or readable(signals, "joints") or readable(signals, "action")
        for values in found.values():
            picked = np.nan_to_num(
                values[np.linspace(0, len(values) - 1, _THUMBNAIL[0]).astype(int)].astype(float),
                posinf=0,
                neginf=0,
            )
            heights = (_THUMBNAIL[1] - 8) * (picked.max(axis=0) - picked) / np.maximum(
                np.ptp(picked, axis=0), 1e-9
            ) + 4
            for column, colour in zip(heights.T, ("#3b93c9", "#e69f00", "#009e73"), strict=False):
                ImageDraw.Draw(picture).line(list(enumerate(column.tolist())), colour, 2)
    return _encoded(picture, "png", compress_level=1)


def _cameras(signals: Signals) -> list[Footage]:
    return sorted(
        signals.cameras.values(), key=lambda camera: (camera.kind == "tactile", camera.kind != "rgb")
    )


def _jpegs_or_trouble(camera: Footage, numbers: np.ndarray) -> Iterator[bytes]:
    """In place of a picture that cannot be read comes the reason, so that the other tiles play on."""
    done = 0
    while done < len(numbers):
        try:
            for jpeg in _jpegs(camera, numbers[done:]):
                done += 1
                yield jpeg
        except _UNREADABLE as error:
            # A video is damaged as a whole, and an array's pictures one by one.
            lost = len(numbers) - done if camera.video else 1
            done += lost
            yield from [f"No picture: {error}".encode(errors="replace")] * lost


def _jpegs(camera: Footage, numbers: np.ndarray) -> Iterator[bytes]:
    scale = (0.0, 255.0)
    if camera.dtype != np.uint8:
        # One scale for all depth pictures, wherever the stream starts. A depth of 0 is no reading.
        depths = camera.take(_sampled(len(camera.shown)))
        scale = _span(depths[depths != 0])
    for frame in replace(camera, shown=camera.shown[numbers]).frames():
        picture = _visible(frame, scale)
        factor = max(picture.size) // _SIDE
        yield _encoded(picture.reduce(factor) if factor > 1 else picture, "jpeg", quality=80)


def _visible(frame: np.ndarray, scale: tuple[float, float]) -> Image.Image:
    if frame.dtype != np.uint8:
        low, high = scale
        nearness = np.clip((high - frame) / (high - low or 1), 0, 1)
        frame = np.where(np.isfinite(frame) & (frame != 0), 40 + 215 * nearness, 0).astype(np.uint8)
    return Image.fromarray(frame if frame.shape[2:] == (3,) else frame.reshape(frame.shape[:2]))


def _sampled(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _SAMPLED_FRAMES)).astype(int)


def _span(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


def _encoded(picture: Image.Image, form: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, form, **options)
    return buffer.getvalue()


def _marker_scale(markers: np.ndarray) -> dict[str, Any]:
    rest = markers[:, :, 0]
    with np.errstate(invalid="ignore"):
        longest = _span(np.abs(markers[:, :, 1] - markers[:, :, 0]))[1]
    return {"count": markers.shape[3], "u": _span(rest[..., 0]), "v": _span(rest[..., 1]), "longest": longest}


def _at_rest(episode: Track) -> np.ndarray:
    """Deformation is against the first recorded frame, also in a stretch."""
    return episode.whole.read("signal.fem_nodes", 0, 1)[0]


def _node_scale(rest: np.ndarray, nodes: np.ndarray) -> dict[str, Any]:
    return {
        "largest": _span(np.array([_shape(rest, frame)[:, 3] for frame in nodes[_sampled(len(nodes))]]))[1]
    }


def _node_bytes(first: np.ndarray, nodes: np.ndarray) -> bytes:
    return _shape(first, nodes)[:: -(-len(nodes) // _MOST_NODES)].astype("<f4").tobytes()


def _shape(first: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Each node's place without rigid motion, and how far it has moved, as shares of the first diagonal."""
    shape, finite = np.full((len(nodes), 4), np.nan), np.isfinite([first, nodes]).all(axis=(0, 2))
    if finite.any():
        rest, now = aligned_nodes(first[finite], nodes[finite])
        with np.errstate(all="ignore"):
            shape[finite] = np.column_stack([now, np.linalg.norm(now - rest, axis=1)]) / reference_diagonal(
                first[finite][None]
            )
    return shape


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not np.isfinite(value) else value
