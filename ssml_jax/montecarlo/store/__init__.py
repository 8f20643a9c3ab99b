"""Keeping a sweep on disk, so that it can be resumed and extended."""
