"""What the page shows of one episode: its curves at once, and its pictures and touch as a stream of frames."""

from __future__ import annotations

import io
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.signals import Signals, readable
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported
from tabero_lake.physics.deformation import aligned_nodes, reference_diagonal
from tabero_lake.report.episode import peak_frame
from tabero_lake.report.panels import Panel, columns_panel, deformation_panel, field_panels, signal_panels

MOST_FRAMES = 100_000
_MOST_NODES = 1200
_SIDE, _THUMBNAIL = 480, (96, 72)
_FRAMES_PER_WRITE = 8


def describe(episode: Track) -> dict[str, Any]:
    if episode.num_frames > MOST_FRAMES:
        raise Unsupported(f"{episode.label} is past the page's limit of {MOST_FRAMES:,} frames")
    signals, row = episode.signals, episode.row
    found = readable(signals, "markers", "fem_nodes") if episode.num_frames else {}
    deformation = deformation_panel(episode, signals) if episode.num_frames else None
    panels = [deformation, *signal_panels(signals, 2)] if deformation else signal_panels(signals, 3)
    panels = (panels or field_panels(episode)) if episode.num_frames else []
    names = [name for name in episode.names if _is_curve(episode, name)]
    return {
        "row": {
            name: _finite(value)
            for name, value in row.items()
            if value is not None and name != "audit_findings"
        },
        "revision": episode.revision,
        "frames": episode.num_frames,
        "cameras": [
            {"name": camera.name, "kind": camera.kind, "width": camera.width, "height": camera.height}
            for camera in _cameras(signals)
        ],
        "markers": _marker_scale(found["markers"]) if "markers" in found else None,
        "nodes": _node_scale(_at_rest(episode), found["fem_nodes"]) if "fem_nodes" in found else None,
        "panels": [_plain(panel) for panel in panels],
        "peak": peak_frame(signals, row, deformation) if episode.num_frames else None,
        "findings": json.loads(row.get("audit_findings") or "[]"),
        "names": names,
    }


def curves(episode: Track, name: str) -> dict[str, Any]:
    if not _is_curve(episode, name) and name in episode:
        raise Unsupported(f"{name} has no numbers for each frame to plot")
    panel, axes = columns_panel(name, episode[name]), episode.describe(name).axes
    labels = axes[0].labels if len(axes) == 1 else None
    return _plain(
        replace(panel, curves=dict(zip(labels, panel.curves.values(), strict=False))) if labels else panel
    )


def frames(episode: Track, start: int, stop: int) -> Iterator[bytes]:
    """For each frame a JPEG of each camera, the markers and the nodes, each after its length in four bytes.

    Pictures are numbered here and drawn on a canvas, since a browser's own player cannot promise a frame.
    """
    signals, numbers = episode.signals, np.arange(episode.num_frames)[start:stop]
    streams = [_jpegs(camera, numbers) for camera in _cameras(signals)]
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
        picture = _visible(cameras[0].take([0])[0], None)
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


def _jpegs(camera: Footage, numbers: np.ndarray) -> Iterator[bytes]:
    # One scale for all depth pictures, wherever the stream starts.
    scale = None if camera.dtype == np.uint8 else _span(camera.take([0]))
    for frame in replace(camera, shown=camera.shown[numbers]).frames():
        picture = _visible(frame, scale)
        factor = max(picture.size) // _SIDE
        yield _encoded(picture.reduce(factor) if factor > 1 else picture, "jpeg", quality=80)


def _visible(frame: np.ndarray, scale: tuple[float, float] | None) -> Image.Image:
    if frame.dtype != np.uint8:
        low, high = scale or _span(frame)
        frame = (255 * np.clip(np.nan_to_num((high - frame) / (high - low or 1)), 0, 1)).astype(np.uint8)
    return Image.fromarray(frame if frame.shape[2:] == (3,) else frame.reshape(frame.shape[:2]))


def _span(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


def _encoded(picture: Image.Image, form: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, form, **options)
    return buffer.getvalue()


def _marker_scale(markers: np.ndarray) -> dict[str, Any]:
    rest = markers[0, :, 0]
    with np.errstate(invalid="ignore"):
        longest = _span(np.abs(markers[:, :, 1] - markers[:, :, 0]))[1]
    return {"count": markers.shape[3], "u": _span(rest[..., 0]), "v": _span(rest[..., 1]), "longest": longest}


def _at_rest(episode: Track) -> np.ndarray:
    """Deformation is against the first recorded frame, also in a stretch."""
    return episode.whole.read("signal.fem_nodes", 0, 1)[0]


def _node_scale(rest: np.ndarray, nodes: np.ndarray) -> dict[str, Any]:
    sampled = nodes[np.linspace(0, len(nodes) - 1, min(len(nodes), 32)).astype(int)]
    return {"largest": max(_span(_shape(rest, frame)[:, 3])[1] for frame in sampled)}


def _node_bytes(first: np.ndarray, nodes: np.ndarray) -> bytes:
    return _shape(first, nodes)[:: -(-len(nodes) // _MOST_NODES)].astype("<f4").tobytes()


def _shape(first: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Each node's place without rigid motion, and how far it has moved, as shares of the first diagonal."""
    rest, now = aligned_nodes(first, nodes)
    with np.errstate(all="ignore"):
        return np.column_stack([now, np.linalg.norm(now - rest, axis=1)]) / reference_diagonal(first[None])


def _is_curve(episode: Track, name: str) -> bool:
    if field := episode.fields.get(name):
        return field.per_frame and field.dtype.kind in "biuf" and 0 < math.prod(field.shape[1:]) <= 4096
    once = name.startswith("derived.") and name in episode and episode.recipe(name).holder == "once"
    return not (
        once or episode.camera(name) or name.startswith(("video.", "signal.camera.", "signal.instruction"))
    )


def _plain(panel: Panel) -> dict[str, Any]:
    lines = {
        name: [_finite(float(f"{value:.5g}")) for value in values.tolist()]
        for name, values in panel.curves.items()
    }
    return {"title": panel.title, "curves": list(lines.items()), "limits": list(panel.limits.values())}


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not np.isfinite(value) else value
