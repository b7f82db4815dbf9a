"""`warpkiln bench`. Nothing here is public."""
