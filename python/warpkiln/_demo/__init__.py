"""`warpkiln demo`."""
