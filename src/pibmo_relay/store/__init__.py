"""One clone on disk. The only package that imports pygit2; everything here blocks."""
