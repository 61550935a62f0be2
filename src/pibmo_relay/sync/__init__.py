"""Getting commits to the remote: the flush queue, its rounds and their retry policy."""
