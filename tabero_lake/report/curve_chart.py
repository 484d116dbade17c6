"""Safe success over the threshold: what each threshold would keep, before one is chosen."""

import base64

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tabero_lake.runtime.style import rendered, styled

_MOST_CURVES = 14


def curve_chart(curves: pd.DataFrame) -> str | None:
    """A PNG in Base64, of curves with `name`, `threshold` and `safe_success_rate`."""
    if curves.empty:
        return None
    right = 1.05 * float(curves["threshold"].max()) or 1.0
    with styled():
        figure = Figure((9.6, 3.6), dpi=160, layout="constrained")
        axis = figure.subplots()
        groups = list(curves.groupby("name", sort=False))[:_MOST_CURVES]
        lines = []
        for number, (_, curve) in enumerate(groups):
            rates = curve["safe_success_rate"].tolist()
            style = "-" if number < _MOST_CURVES / 2 else "--"
            lines += axis.step([0, *curve["threshold"], right], [0, *rates, rates[-1]], style, where="post")
        axis.set(
            xlim=(0, right), ylim=(0, 1.02), xlabel="threshold on d_peak, in % of the bounding-box diagonal"
        )
        axis.set_ylabel("safe success")
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        axis.grid()
        axis.legend(lines, [str(name)[:40] for name, _ in groups], loc="upper left", bbox_to_anchor=(1, 1))
    return base64.b64encode(rendered(figure, "png")).decode()
