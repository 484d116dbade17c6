"""Samples for training, straight from the lake."""
