"""Safe success over the threshold: what each threshold would keep, before one is chosen."""

from typing import Any

import pandas as pd
from matplotlib.ticker import MaxNLocator

from tabero_lake.runtime.style import BLUE, GREEN, INK, ORANGE, PINK, RED, SKY

_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INK)
_WIDTH, _HEIGHT = 720, 280


def curve_chart(curves: pd.DataFrame) -> dict[str, Any] | None:
    """The lines and ticks of an SVG, from curves with `name`, `threshold` and `safe_success_rate`."""
    if curves.empty:
        return None
    ticks = MaxNLocator(8).tick_values(0, 1.02 * float(curves["threshold"].max()) or 1.0)
    scale = _WIDTH / ticks[-1]
    lines = []
    for number, (name, curve) in enumerate(list(curves.groupby("name", sort=False))[: 2 * len(_COLOURS)]):
        # One step for each pixel is enough, however many episodes there are.
        heights = _HEIGHT * (1 - curve["safe_success_rate"])
        steps = dict(zip((curve["threshold"] * scale).round(), heights, strict=True))
        path = f"M0 {_HEIGHT}" + "".join(f"H{x:.0f}V{y:.1f}" for x, y in steps.items()) + f"H{_WIDTH}"
        dashed, colour = divmod(number, len(_COLOURS))
        lines.append({"name": name, "path": path, "colour": _COLOURS[colour], "dashed": dashed})
    return {
        "width": _WIDTH,
        "height": _HEIGHT,
        "lines": lines,
        "ticks": [(tick * scale, f"{tick:.4g}") for tick in ticks],
    }
