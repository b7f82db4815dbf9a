"""The ops. They are private here: `warpkiln` exports them."""
