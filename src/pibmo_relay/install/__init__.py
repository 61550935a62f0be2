"""Setting a team up: its store, the product repo around it, and its agents."""
