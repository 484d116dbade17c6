"""What must be known of a log's pictures to store them. They are decoded only when they are read."""

import re

import numpy as np

# By ROS's name: the type of a value, and the channels of a pixel.
_ENCODINGS = (
    (r"(rgb|bgr)8", "u1", 3),
    (r"(rgb|bgr)a8", "u1", 4),
    (r"(rgb|bgr)16", "u2", 3),
    (r"(rgb|bgr)a16", "u2", 4),
    (r"(mono|bayer_[rgb]{4})8", "u1", 1),
    (r"(mono|bayer_[rgb]{4})16", "u2", 1),
    (r"yuv422(_yuy2)?|uyvy|yuyv", "u1", 2),
)
_START_CODE = re.compile(b"\0\0\1(.)", re.DOTALL)


def pixels(
    data: np.ndarray, encoding: str, height: int, width: int, step: int, big_endian: int, size: int
) -> np.ndarray | None:
    """Pictures of `size` bytes as (picture, height, width, channel), without the padding of their rows."""
    forms = [(type_, channels) for pattern, type_, channels in _ENCODINGS if re.fullmatch(pattern, encoding)]
    if named := re.fullmatch(r"(8(?!F)|16|32|64)([USF])C([1-4])", encoding):
        forms = [(f"{'uif'['USF'.index(named[2])]}{int(named[1]) // 8}", int(named[3]))]
    if not forms:
        return None
    dtype, channels = np.dtype(forms[0][0]), forms[0][1]
    if not 0 < (used := width * channels * dtype.itemsize) <= step or not 0 < size == height * step:
        return None
    rows = np.frombuffer(b"".join(data), np.uint8).reshape(len(data), height, step)[..., :used]
    values = rows.view(dtype.newbyteorder(">" if big_endian else "<")).astype(dtype, copy=False)
    return values.reshape(len(data), height, width, channels)


def is_key_frame(codec: str, packet: bytes) -> bool:
    if codec == "vp9":
        # After the marker and the profile: whether it repeats a frame, and whether it is no key frame.
        return bool(packet) and not packet[0] & (0b110 if packet[0] & 0x30 == 0x30 else 0b1100)
    if codec == "av1":
        # Its sequence header comes first, or after the two bytes of a delimiter.
        return any(len(packet) > at and packet[at] >> 3 == 1 for at in (0, 2 * packet.startswith(b"\x12\0")))
    for unit in _START_CODE.finditer(packet):
        kind = unit[1][0] & 31 if codec == "h264" else unit[1][0] >> 1 & 63
        if kind in (range(1, 6) if codec == "h264" else range(32)):  # the first slice tells
            return kind == 5 if codec == "h264" else 16 <= kind <= 21
    return False
