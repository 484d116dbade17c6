"""Gives sets and earlier versions their damaged files back, from what the current version has.

A file is put back only if it has its very checksum, so nothing that was frozen can change.
"""

from collections.abc import Iterator
from contextlib import suppress

from tabero_lake.errors import LakeError
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.values import to_stored
from tabero_lake.store import damage
from tabero_lake.store.checksums import digest, read_checked
from tabero_lake.store.derived import derived_rows
from tabero_lake.store.dimensions import EPISODE
from tabero_lake.store.groups import Group
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.placement import rows_shape
from tabero_lake.store.repository import Repository
from tabero_lake.store.shards import ArraySpec, Block, encode_blocks
from tabero_lake.store.view import LakeView


def restore_older(repository: Repository, collection: str, was_damaged: bool) -> None:
    """It looks only if the current version `was_damaged`, or if `verify` has found something."""
    root = repository.root
    if not (was_damaged or damage.reported(root, collection)):
        return
    view, left, examined = repository.view(), set(), set[str]()
    now = view.pinned(collection)
    folder, current = now.snapshot.folder, _files(now)
    left |= damage.damaged(root, collection, current)
    sound = {checksum: path for path, checksum in current.items() if path not in left}
    for pin in (pin for name, pin in view.state.pins() if name == collection):
        # A view of its own each time, so that the records of one version at most are in memory.
        pinned = LakeView(root, view.state, view.rules).open_pin(collection, pin)
        files = _files(pinned)
        examined.update(files)
        for path in damage.damaged(root, collection, files):
            left.add(path)
            with suppress(LakeError, KeyError, StopIteration):
                twin = sound.get(files[path]) if files[path] else None
                data = read_checked(folder / twin) if twin else next(_made_again(pinned, now, path))
                if digest(data) == files[path]:
                    (folder / path).replace(data)
                    left.remove(path)
    others = damage.reported(root, collection) - examined  # such as a cache's, which its own job mends
    damage.clear_report(root, collection, left | (others - folder.missing(others)))


def _files(pinned: Pinned) -> dict[str, str | None]:
    files: dict[str, str | None] = {}
    with suppress(LakeError):
        files |= pinned.snapshot.files()
    for entry in pinned.pin.tables:
        with suppress(LakeError):
            files |= damage.files_of(pinned.snapshot.folder, entry)
    return files


def _made_again(pinned: Pinned, now: Pinned, path: str) -> Iterator[bytes]:
    """The shard at this path, if it is one of a field or of a derived array."""
    snapshot, places = pinned.snapshot, {id_: index for index, (id_, _) in enumerate(now.snapshot.revisions)}
    for key, name, spec, rows in _shards_at(snapshot.group, path):
        blocks = []
        for episode in (snapshot.episodes[index] for index in snapshot.episodes_in(key)):
            own = next(
                each
                for each in episode.storage.variables.values()
                if each.array is snapshot.group.arrays[name]
            )
            field, same = episode.fields[own.name], now.snapshot.episodes[places[episode.id]]
            values = same.read(same.storage.variables[field.path].name)
            stored = to_stored(values, field.type).reshape(rows_shape(values.shape, own.placement))
            blocks.append((episode.first_row(field.path), stored))
        yield _encoded(spec, rows, blocks)
    for kind in (kind for kind in pinned.pin.results if kind.startswith(DERIVED)):
        group, table = Group(snapshot.folder, pinned.pin.results[kind].holds[0]), pinned.stored(kind)
        for _, _, spec, rows in _shards_at(group, path):
            assert table is not None
            current, blocks = derived_rows(now, kind, now.results(kind)), []
            for (id_, _), was, frames in zip(
                snapshot.revisions,
                derived_rows(pinned, kind, table),
                snapshot.table["num_frames"],
                strict=False,
            ):
                count = 1 if group.metadata[kind]["dimension_names"][0] == EPISODE else frames
                if (
                    was
                    and was.first_row < rows.stop
                    and was.first_row + count > rows.start
                    and current
                    and (held := current[places[id_]])
                ):
                    blocks.append((was.first_row, held.read(0, count)))
            yield _encoded(spec, rows, blocks)


def _shards_at(group: Group, path: str) -> Iterator[tuple[str, str, ArraySpec, range]]:
    """Each one's key, its array's name and spec, and its rows."""
    for key in (key for key, file in group.shards.items() if file.path == path):
        spec = group.arrays[name := key.rpartition("/")[0]].spec
        yield key, name, spec, spec.rows_at(key)


def _encoded(spec: ArraySpec, rows: range, blocks: list[Block]) -> bytes:
    cut = (
        (max(0, start - rows.start), values[max(0, rows.start - start) : rows.stop - start])
        for start, values in blocks
    )
    return encode_blocks(spec, cut, {})
