"""For jobs that work with whichever signals an episode has."""

from contextlib import suppress

import numpy as np

from tabero_lake.errors import Unsupported


def readable(signals: object, *names: str) -> dict[str, np.ndarray]:
    """Those of the named signals that are recorded in their expected shape, in the order given."""
    found = {}
    for name in names:
        with suppress(Unsupported):
            found[name] = getattr(signals, name)
    return found
