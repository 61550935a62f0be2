"""Finding what is wrong with a store and its set-up, and repairing what is safe to."""
