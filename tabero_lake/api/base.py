"""What every group of `Lake` methods shares."""

import os

from tabero_lake.cluster import Runner
from tabero_lake.files import PathLike
from tabero_lake.location import locate
from tabero_lake.store.repository import Repository
from tabero_lake.store.view import Names

__all__ = ["LakeBase", "Names"]


class LakeBase:
    def __init__(
        self, root: PathLike | None = None, *, workers: int | None = None, progress: bool = False
    ) -> None:
        location = locate(root if root is not None else os.environ.get("TABERO_LAKE_ROOT") or ".")
        self._runner = Runner(workers, progress)
        self._repository = Repository(location, self._runner)

    @property
    def root(self) -> str:
        """The folder or URL that holds `catalog.yaml` and `lake/`."""
        return self._repository.root.url
