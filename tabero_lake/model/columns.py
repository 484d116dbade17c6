"""The columns that the lake's own jobs fill, whose names nothing else may take."""

import re

QUALITY, RANK = "quality", "score_rank"  # the same, unless the lake had a `quality` of its own
LOW_SCORE = "range_low_score"
# What `quality` is made of. In each, more is worse.
RANKED_BY = ("disagreement", "unexplained_motion", "novelty", "odd_ending")
SCORE_COLUMNS = {
    QUALITY: "Float64",
    RANK: "Float64",
    "score_excess": "Float64",
    "score_reason": "string",
    LOW_SCORE: "string",
    "score_note": "string",
    **{f"score_{name}": "Float64" for name in RANKED_BY},
    "score_lag": "Int64",
    "score_lag_fix": "string",
    **{f"score_{name}": "Float64" for name in ("duration", "idle_share", "smoothness", "peak_force")},
    "score_path_length": "Float64",
    "score_path_unit": "string",
    **{f"score_{place}_{axis}": "Float64" for place in ("start", "grasp") for axis in "xyz"},
    "score_grasp_frame": "Int64",
}
RESULT_COLUMN = re.compile(
    r"safe|safe_success|(safety|audit)_.*|(d|fem_max|fem_rms|bbox_delta|marker_displacement)_peak|peak_frame"
    r"|asset|tau|thresholds?(_max|_rms|_method)?|contact_frames|(squeeze|applied_force)_(mean|p95|top5)"
    rf"|duplicate_of|revision|{'|'.join(SCORE_COLUMNS)}"
)
RANGE = "range_"  # starts a column of frame ranges
DIGEST = "digest"  # of an episode's values, in a table of results
