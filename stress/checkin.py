"""The former home of `stress.benchmarks.checkin`."""

from stress.benchmarks.checkin import loopback_server, sgit_programs

__all__ = ["loopback_server", "sgit_programs"]
