"""Sizes past which a demo is refused, from its headers alone. Each is far above what recorders write."""

EPISODE_BYTES = 16 * 2**30
ROW_BYTES = 256 * 2**20  # one frame of one field, or a whole per-episode array
METADATA_BYTES = 256 * 2**20  # a demo's attributes, or a file's attributes and arrays outside its demos
BLOCK_BYTES = 2 * 2**30  # what is decoded at once: a TFRecord, a Parquet row group or a Zarr chunk
DEMOS = 10_000_000  # in one dataset
FRAMES = 10_000_000
FIELDS = 2_000
COLLECTION_FIELDS = 10_000
DEPTH = 32
AXES = 16
TEXT_ITEMS = 10_000_000
TEXT_BYTES = 512 * 2**20  # a field that does not hold numbers is read whole
VIDEO_BYTES = 512 * 2**20
