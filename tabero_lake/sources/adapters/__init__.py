"""One adapter per recorder. A file goes to the first that recognises it."""

from tabero_lake.sources.adapters.base import Adapter
from tabero_lake.sources.adapters.eden import Eden
from tabero_lake.sources.adapters.generic import Generic
from tabero_lake.sources.adapters.isaaclab import IsaacLab
from tabero_lake.sources.adapters.libero import Libero
from tabero_lake.sources.adapters.tabero import Tabero
from tabero_lake.sources.adapters.ur5e import Ur5e

# Raise it with any change to what an adapter says, and stored episodes are read again.
RULES_VERSION = 1
ADAPTERS: dict[str, Adapter] = {
    adapter.name: adapter for adapter in (Tabero(), IsaacLab(), Libero(), Eden(), Ur5e(), Generic())
}
