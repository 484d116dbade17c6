"""What researchers add to the lake: computed values, labels and frozen sets."""
