"""Reserved paths. The hook before each edit loads this, so it imports next to nothing."""

import re

MAX_PATH = 1024


def overlap(one: str, other: str) -> bool:
    """Whether two paths are the same, or one is inside the other. `.` is the whole repository."""
    return "." in (one, other) or f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")


def is_sound_path(path: str) -> bool:
    """Whether `path` is relative, in its shortest spelling, and fit to store."""
    plain = path == "." or not {"", ".", ".."}.intersection(path.split("/"))
    return plain and len(path) <= MAX_PATH and not re.search("[\0\ud800-\udfff]", path)
