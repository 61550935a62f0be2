"""The product's programs, and talking to those that stay running."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from stress.benchmarks.timing import Program, Sample, Word
from stress.git import HarnessError

RELAY = Path(sys.executable).with_name("pibmo-relay")
INSTALL = RELAY.with_name("pibmo-relay-install")


def command(store: Path, role: str, name: str, *words: Word) -> tuple[Word, ...]:
    return (RELAY, name, *words, "--store", store, "--role", role)


def hook_event(name: str) -> bytes:
    return json.dumps({"session_id": "timing", "hook_event_name": name}).encode()


class LibraryProgram(Program):
    """An open relay in a process of its own. `client` is trio, asyncio or blocking."""

    def __init__(self, store: Path, role: str, client: str = "trio") -> None:
        script = Path(__file__).with_name("member.py")
        super().__init__(sys.executable, "-P", script, store, role, client)
        self.call("who", {})

    def call(self, method: str, arguments: dict[str, Any]) -> Sample:
        self.tell([method, arguments])
        return Sample(self.hear())


class McpProgram(Program):
    """Spoken to directly: the SDK's client would add its own time to both sides of every ratio."""

    def __init__(self, store: Path, role: str) -> None:
        super().__init__(*command(store, role, "mcp"))
        client = {"name": "stress.benchmarks", "version": "1"}
        self._request(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        self.tell({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def call(self, tool: str, arguments: dict[str, Any]) -> Sample:
        start = time.perf_counter()
        self.use(tool, **arguments)
        return Sample(time.perf_counter() - start)

    def use(self, tool: str, **arguments: Any) -> Any:
        result = self._request("tools/call", name=tool, arguments=arguments)["structuredContent"]
        if result.keys() & {"reason", "stale", "timed_out", "problem"}:
            raise HarnessError(f"{tool} did not do all of its work: {result}")
        return result

    def _request(self, method: str, **params: Any) -> Any:
        self.tell({"jsonrpc": "2.0", "id": time.monotonic_ns(), "method": method, "params": params})
        answer = self.hear()
        if "error" in answer or answer["result"].get("isError"):
            raise HarnessError(f"the MCP server refused {params.get('name', method)}: {answer}")
        return answer["result"]
