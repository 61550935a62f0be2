"""The lane route: signed, encrypted letters appended to a vault that the sender cannot read."""
