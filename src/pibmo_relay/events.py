"""Log events: a constant name plus fields, never a body or a secret. Off by default."""

from typing import Any, Protocol


class Logger(Protocol):
    """The part of a structlog logger that is used. structlog itself takes 100 ms to import."""

    def info(self, event: str, /, **fields: Any) -> Any: ...


_logger: Logger | None = None


def log_to(logger: Logger | None) -> None:
    """Send this process's events to `logger`, such as `structlog.get_logger()`; None stops them."""
    global _logger
    _logger = logger


def emit(event: str, **fields: object) -> None:
    if _logger is not None:
        _logger.info(event, **fields)
