"""`fuse=True`: whole decoder layers on our ops, and a `generate` that replays a CUDA graph."""
