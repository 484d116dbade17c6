"""Large gzip arrays of HDF5, inflated by libdeflate and joined by NumPy, in half the time that HDF5 takes."""

import math
from itertools import product

import deflate
import numpy as np
from h5py import h5d, h5t, h5z

SMALLEST_BYTES = 64 * 2**10
_SMALLEST_CHUNK_BYTES = 2**10


def read_deflated(
    dataset: h5d.DatasetID, shape: tuple[int, ...], dtype: np.dtype, rows: range
) -> np.ndarray | None:
    """Consecutive rows of numbers. None for anything but plain, whole, sound chunks: HDF5 must then read them."""
    storage = dataset.get_create_plist()
    only_gzip = storage.get_nfilters() == 1 and storage.get_filter(0)[0] == h5z.FILTER_DEFLATE
    if not only_gzip or dataset.get_type() != h5t.py_create(dtype, logical=True):
        return None
    chunk = storage.get_chunk()
    if (size := math.prod(chunk) * dtype.itemsize) < _SMALLEST_CHUNK_BYTES:
        return None
    values = np.empty((len(rows), *shape[1:]), dtype)
    firsts = range(rows.start - rows.start % chunk[0], rows.stop, chunk[0])
    spans = [
        [
            (first, slice(first, first + step), slice(min(step, total - first)))
            for first in range(0, total, step)
        ]
        for total, step in zip(shape[1:], chunk[1:], strict=True)
    ]
    for first in firsts:
        start, stop = max(first, rows.start), min(first + chunk[0], rows.stop)
        leading = (first, slice(start - rows.start, stop - rows.start), slice(start - first, stop - first))
        for parts in product([leading], *spans):
            corner, target, source = zip(*parts, strict=True)
            try:
                skipped_filters, packed = dataset.read_direct_chunk(corner)
                plain = deflate.zlib_decompress(packed, size)
            except (RuntimeError, OSError, MemoryError, deflate.DeflateError):
                return None
            if skipped_filters or len(plain) != size:
                return None
            values[target] = np.ndarray(chunk, dtype, plain)[source]
    return values
