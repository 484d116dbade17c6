"""One entry of what a policy takes or gives: a name, and all that is done to it."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from tabero_lake.physics.pictures import encode, resize_bilinearly, resize_smoothly
from tabero_lake.recipes.evaluation import Evaluation
from tabero_lake.recipes.names import Book
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.recipe import Input, indexed, steps_of
from tabero_lake.recipes.relative import Relative, Vector
from tabero_lake.recipes.scaling import Scaler
from tabero_lake.robot.recorder import offsets_from_json

_FILTERS = {"lanczos": resize_smoothly, "bilinear": resize_bilinearly}


def picture_to_json(fit: Fit, **more: Any) -> dict[str, Any]:
    """`more` are `depth`, `mirrored`, and the `jpeg` quality of a cache."""
    resize = next(name for name, each in _FILTERS.items() if each is fit.resize)
    return {"size": fit.size, "letterbox": fit.letterbox, "filter": resize, **more}


class Entry:
    """One without offsets is an export's, whose trainer chooses them."""

    def __init__(self, book: Book, stored: Mapping[str, Any]) -> None:
        self.name, self.row, self.dtype = stored["name"], tuple(stored["shape"]), np.dtype(stored["dtype"])
        self.timed = "offsets" in stored or "seconds" in stored
        self.recipe = shown = book.recipe(self.name)
        if picture := stored.get("picture"):
            fit = Fit.of(picture["size"], picture["letterbox"])._replace(resize=_FILTERS[picture["filter"]])
            shown = shown.then(indexed, np.s_[:, :, ::-1]) if picture.get("mirrored") else shown
            shown = fit.applied(shown, picture.get("depth", False))
            shown = shown.then(_as_cached, picture["jpeg"]) if picture.get("jpeg") else shown
        self.need = Input(shown, offsets_from_json(stored) if self.timed else 0, self.recipe.still)
        self.steps = np.shape(steps_of(self.need.offsets))
        self.state = self.relative = self.scaler = None
        if state := stored.get("relative_to"):
            self.state = book.recipe(state)
            vectors = Vector.pair((self.name, self.recipe), (state, self.state), book.kind.names)
            self.relative = Relative.of(*vectors, stored["relative_frame"])
        if mode := stored.get("normalize"):
            self.scaler = Scaler(self.name, mode, stored["statistics"], self.row, ())

    def read(self, run: Evaluation, now: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As a batch of samples holds it, with its padding."""
        rows, padded = run.around(self.need, now)
        return self.treated(rows, run.rows(self.state, now) if self.state else None), padded

    def treated(self, rows: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        rows = rows.astype(self.dtype, copy=False).reshape(len(rows), *self.steps, *self.row)
        rows = self.relative(rows, state) if self.relative and state is not None else rows
        return self.scaler(rows) if self.scaler else rows

    def restored(self, chunk: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        """The inverse, for the rows of one sample."""
        chunk = self.scaler.inverse(chunk) if self.scaler else chunk
        return self.relative.inverse(chunk, state) if self.relative and state is not None else chunk


def _as_cached(quality: int, pictures: np.ndarray) -> np.ndarray:
    jpegs = (io.BytesIO(encode(picture, "JPEG", quality=quality)) for picture in pictures)
    return np.array([Image.open(jpeg) for jpeg in jpegs])
