"""Every use case, once. The interfaces above only translate to it."""
