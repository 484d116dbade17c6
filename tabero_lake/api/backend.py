"""`xarray.open_dataset(root, engine="tabero_lake", group=name)`.

xarray imports this module whenever it looks for an engine, so the rest of the package is imported on use.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from tabero_lake.errors import UsageError

if TYPE_CHECKING:
    from tabero_lake.api.collection import Collection

_DECODERS = ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords")


class LakeBackend(BackendEntrypoint):
    """Opens a collection or a set of a lake. `group` names it, and may be left out if there is only one.

    `version` is as in `Lake.collection`, `where` as in `Lake.select`, and `names` as in `Selection.dataset`.
    Values are stored decoded, so xarray's decoders, such as `decode_times`, run only where they are asked for.
    """

    description = "Open a collection of robot demonstrations in a tabero-lake root"
    open_dataset_parameters = (
        "filename_or_obj",
        "drop_variables",
        "group",
        "version",
        "where",
        "names",
        *_DECODERS,
    )

    def open_dataset(  # type: ignore[override]
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        version: int | str | None = None,
        where: str | None = None,
        names: str | Iterable[str] | None = None,
        **decoders: Any,
    ) -> xr.Dataset:
        if not isinstance(filename_or_obj, str | os.PathLike):
            raise UsageError(f"give the folder or URL of a lake; found {type(filename_or_obj).__name__}")
        collection = _collection(os.fspath(filename_or_obj), group, version)
        dataset = (collection if where is None else collection.select(where)).dataset(names, chunks=None)
        if decoders:
            decoders = dict.fromkeys(_DECODERS, False) | decoders
            dataset = xr.decode_cf(dataset, **decoders)
        return dataset.drop_vars(drop_variables or (), errors="ignore")


def _collection(path: str, name: str | None, version: int | str | None) -> Collection:
    from tabero_lake.api.lake import Lake
    from tabero_lake.store.listings import LISTING
    from tabero_lake.store.state import DATA, SETS

    # The Zarr group that a catalog's Dataset was read from stands for the latest version that has those arrays.
    path = path.removeprefix("reference://::").removesuffix(LISTING)
    if frozen := re.fullmatch(rf"(.*)/{DATA}/{SETS}/([^/]+)/(.+)/data\.zarr", path):
        root, name, data = frozen.groups()
        if not (entry := Lake(root)._repository.view().state.sets.get(name)) or entry.data != data:
            raise UsageError(f"{path} is no longer the set {name}; open the catalog again")
        return Lake(root).collection(name)
    if stored := re.fullmatch(rf"(.*)/{DATA}/([^/]+)/([^/]+/data\.zarr)/?", path):
        root, name, data = stored.groups()
        view = (lake := Lake(root))._repository.view()
        for each in reversed(view.state.collections[view.names([name])[0]].versions):
            if view.pinned(name, each.number).snapshot.manifest.data == data:
                return lake.collection(name, version=each.number)
        raise UsageError(f"{path} is no longer a version of {name}; open the catalog again")
    lake = Lake(path)
    if name is None:
        if len(held := lake._repository.view().names()) != 1:
            raise UsageError(f"name a collection with group=; {path} has {', '.join(held[:12]) or 'none'}")
        (name,) = held
    return lake.collection(name, version=version)
