"""Small, seeded, synthetic recordings in each recorder's format, and a plain reader of them.

Nothing here uses the package's readers, so tests can take these as an independent oracle. `lengths` is each
demo's number of frames: a sequence (demos 0, 1, ...) or a mapping from demo number.
"""

from tests.recorders.containers import Demo, read_demos, write_generic
from tests.recorders.eden import write_eden
from tests.recorders.isaaclab import write_isaaclab
from tests.recorders.libero import write_libero
from tests.recorders.pictures import frame_number, read_video, stamped_frames, write_video
from tests.recorders.tabero import video_path, write_tabero
from tests.recorders.ur5e import write_ur5e

__all__ = [
    "Demo",
    "frame_number",
    "read_demos",
    "read_video",
    "stamped_frames",
    "video_path",
    "write_eden",
    "write_generic",
    "write_isaaclab",
    "write_libero",
    "write_tabero",
    "write_ur5e",
    "write_video",
]
