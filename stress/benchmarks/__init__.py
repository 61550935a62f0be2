"""What the product costs: under contention, on large stores, and at a vault check-in."""
