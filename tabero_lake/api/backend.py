"""`xarray.open_dataset(root, engine="tabero_lake", group=name)`."""

from xarray.backends import BackendEntrypoint


class LakeBackend(BackendEntrypoint):
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "group")
