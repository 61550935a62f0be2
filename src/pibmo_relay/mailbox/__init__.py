"""One member's side of a store: what it sees, what it writes, and what it waits for."""
