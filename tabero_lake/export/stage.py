"""An export as it grows: its files, and the receipts by which a killed export goes on."""

from __future__ import annotations

import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any, BinaryIO, TypeVar

from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location

Item = TypeVar("Item")


class Stage:
    """The export's folder, and one beside it for files that readers must never meet."""

    def __init__(self, folder: Location, scratch: Location) -> None:
        self.folder, self.scratch = folder, scratch
        self._sizes: dict[str, int] = {}  # of what was written, by URL

    def __reduce__(self) -> tuple[Any, ...]:
        return Stage, (self.folder, self.scratch)

    @property
    def files(self) -> set[str]:
        """The names of the export's files."""
        return {url.removeprefix(top) for url in self._sizes if url.startswith(top := f"{self.folder}/")}

    @contextmanager
    def writing(self, place: Location) -> Iterator[Path]:
        """Yield a temporary local path that becomes `place`, so that a task may run twice, even at once."""
        home = self.scratch.url if place.is_local else tempfile.gettempdir()
        temporary = Path(home, uuid.uuid4().hex + PurePath(place.url).suffix)
        try:
            yield temporary
            self._sizes[place.url] = temporary.stat().st_size
            if place.is_local:
                Path(place.url).parent.mkdir(parents=True, exist_ok=True)
                temporary.replace(place.url)
            else:
                with temporary.open("rb") as file, place.open("wb") as upload:
                    shutil.copyfileobj(file, upload, 2**23)
        finally:
            temporary.unlink(missing_ok=True)

    @contextmanager
    def opened(self, place: Location) -> Iterator[BinaryIO]:
        with self.writing(place) as temporary, temporary.open("wb") as file:
            yield file

    def write_text(self, name: str, text: str) -> None:
        with self.writing(self.folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def write_json(self, name: str, data: Any) -> None:
        self.write_text(name, json.dumps(data, indent=1, allow_nan=False) + "\n")

    def map(
        self,
        runner: Runner,
        work: Callable[[Stage, Item], Any],
        items: Iterable[Item],
        label: str,
        stamp: str = "",
    ) -> list[Any]:
        """The JSON that `work` gives for each item. What an earlier run finished under this stamp is kept."""
        receipts = runner.map(partial(_once, self, work, label, stamp), enumerate(items), label=label)
        for receipt in receipts:
            self._sizes |= receipt["sizes"]
        return [receipt["result"] for receipt in receipts]


def _once(
    stage: Stage, work: Callable[[Stage, Item], Any], label: str, stamp: str, task: tuple[int, Item]
) -> dict[str, Any]:
    place = stage.scratch / f"{label.lower().replace(' ', '-')}-{task[0]}.json"
    with suppress(FileNotFoundError, json.JSONDecodeError):
        receipt = json.loads(place.read())
        # After a power cut, a disk may have kept the receipt and not the files.
        sizes = receipt["sizes"].items() if place.is_local else ()
        if receipt["stamp"] == stamp and all(Path(url).stat().st_size == size for url, size in sizes):
            return receipt
    own = Stage(stage.folder, stage.scratch)
    text = json.dumps({"result": work(own, task[1]), "sizes": own._sizes, "stamp": stamp})
    # A task that wrote nothing has found a fault, and finished no work.
    if own._sizes:
        with own.writing(place) as temporary:
            temporary.write_text(text)
    return json.loads(text)
