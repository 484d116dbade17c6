"""The columns that the lake's own jobs fill, whose names nothing else may take."""

import re

RESULT_COLUMN = re.compile(
    r"safe|safe_success|(safety|audit)_.*|(d|fem_max|fem_rms|bbox_delta|marker_displacement)_peak|peak_frame"
    r"|asset|tau|thresholds?(_max|_rms|_method)?|contact_frames|(squeeze|applied_force)_(mean|p95|top5)"
    r"|duplicate_of|revision"
)
RANGE = "range_"  # starts a column of frame ranges
DIGEST = "digest"  # of an episode's values, in a table of results
