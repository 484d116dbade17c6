"""Git LFS pointers, which a dataset that was cloned without LFS holds in place of its files."""

from tabero_lake.sources import files

POINTERS = "some files are Git LFS pointers; run `git lfs pull`"
_START, _SIZES = b"version https://git-lfs", range(100, 200)


def pointers_in(folder: str, listing: files.Listing) -> list[str]:
    small = (name for name, (size, _) in sorted(listing.items()) if size in _SIZES)
    return [name for name in small if files.place(f"{folder}/{name}").read().startswith(_START)]
