"""Searches among frames that several jobs share: nearest neighbours, and copies of a motion."""
