"""Names as functions of other names. Nothing here knows a lake: it needs NumPy, SciPy and Pillow alone."""
