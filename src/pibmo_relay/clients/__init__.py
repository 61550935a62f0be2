"""The relay for programs that do not run under trio: asyncio, and plain blocking calls."""
