"""Brings pictures to one size, for samples and exports alike."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tabero_lake.errors import UsageError
from tabero_lake.physics.pictures import Size, resize_depths, resize_smoothly
from tabero_lake.recipes.recipe import Recipe

LARGEST_SIDE = 8192


class Fit(NamedTuple):
    """How pictures are brought to a size: stretched, or scaled evenly and centred on black."""

    size: Size | None = None
    letterbox: bool = False
    resize: Callable[[np.ndarray, Size], np.ndarray] = resize_smoothly

    @classmethod
    def of(cls, image_size: Any, letterbox: bool = False) -> Fit:
        if image_size is None:
            if letterbox:
                raise UsageError("letterboxing needs an image size")
            return cls()
        sides = tuple(image_size) if isinstance(image_size, tuple | list) else (image_size, image_size)
        if len(sides) != 2 or not all(
            isinstance(side, Integral) and side is not True and 1 <= int(side) <= LARGEST_SIDE
            for side in sides
        ):
            raise UsageError(
                f"an image size (--image-size) is a side, or a height and a width, from 1 to {LARGEST_SIDE}; "
                f"found {image_size!r:.60}"
            )
        return cls((int(sides[0]), int(sides[1])), bool(letterbox))

    def __call__(self, picture: np.ndarray, depth: bool = False) -> np.ndarray:
        if self.size is None or picture.shape[:2] == self.size:
            return picture
        if not self.letterbox:
            return (resize_depths if depth else self.resize)(picture, self.size)
        # As openpi does it, so that a policy sees the same pixels when it is served.
        ratio = max(side / wanted for side, wanted in zip(picture.shape, self.size, strict=False))
        height, width = (max(1, int(side / ratio)) for side in picture.shape[:2])
        top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
        boxed = np.zeros((*self.size, *picture.shape[2:]), picture.dtype)
        boxed[top : top + height, left : left + width] = (
            resize_depths(picture, (height, width))
            if depth
            else Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR)
        )
        return boxed

    def applied(self, pictures: Recipe, depth: bool) -> Recipe:
        return pictures.then(self._each, depth, shape=None) if self.size else pictures

    def _each(self, depth: bool, pictures: np.ndarray) -> np.ndarray:
        fitted = np.empty((len(pictures), *(self.size or ()), *pictures.shape[3:]), pictures.dtype)
        for target, picture in zip(fitted, pictures, strict=True):
            target[...] = self(picture, depth)
        return fitted
