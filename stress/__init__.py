"""The stress suite: load a team of members, break things, heal, and check what is left."""
