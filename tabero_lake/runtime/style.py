"""The look that all plots share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.rcsetup import cycler

from tabero_lake.errors import warn
from tabero_lake.runtime.files import PathLike, replacing

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INK, GREY = "#1f2933", "#7b8794"

_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")
_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "text.color": INK,
    # Instructions and names are users' text, in which $ starts no formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.edgecolor": "#cbd2d9",
    "axes.labelcolor": INK,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PINK, SKY, RED, INK]),
    "grid.color": "#eceff2",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.5,
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the look without changing the user's own Matplotlib settings."""
    fonts = ["DejaVu Sans", *sorted(set(_CJK_FONTS) & set(get_font_names()))]
    with mpl.rc_context({**_SETTINGS, "font.family": fonts}):
        yield


def rendered(figure: Figure, file_format: str) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught, styled():
        warnings.simplefilter("always")
        figure.savefig(picture, format=file_format)
    # Matplotlib warns once for each character.
    if any("missing from" in str(warning.message) for warning in caught):
        warn("some characters are drawn as boxes; install a font that has them, such as Noto Sans CJK")
    return picture.getvalue()


class Picture(Figure):
    """A figure that shows in a notebook although pyplot does not know it."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


def save(figure: Figure, out: PathLike) -> None:
    with replacing(out) as temporary:
        temporary.write_bytes(rendered(figure, Path(out).suffix[1:].lower()))
