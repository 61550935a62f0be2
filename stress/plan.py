"""Everything that decides a run, apart from the timing of the machine."""

import shlex
from dataclasses import asdict, dataclass
from enum import StrEnum

from stress.format import VOLUME_SIZE
from stress.git import HarnessError
from stress.remotes import Transport

MAX_MEMBERS = 128


class Topology(StrEnum):
    PER_MEMBER = "per-member"
    SHARED = "shared"
    MIXED = "mixed"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Raises `HarnessError` for a combination that cannot be run."""

    seed: int = 0
    members: int = 6
    operations: int = 1000
    topology: Topology = Topology.PER_MEMBER
    transport: Transport = Transport.PATH
    delay: int = 0
    """The round trip, in milliseconds."""
    offline: float = 0.25
    """The share of operations that only commit, or read without fetching."""
    backlog: int = 0
    """The messages that the store starts with."""
    volume: int = VOLUME_SIZE
    """The messages in a volume. All but the newest two volumes get bound."""
    agents: int = 0
    """How many of the members use an MCP server and hooks."""
    leases: float = 0
    """The share of operations that are about tasks and reservations."""
    faults: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.members <= MAX_MEMBERS:
            raise HarnessError(f"members must be between 1 and {MAX_MEMBERS}")
        if not 0 <= self.agents <= self.members:
            raise HarnessError("agents must be between 0 and the number of members")
        if self.delay and self.transport is Transport.PATH:
            raise HarnessError("a path has no round trip: choose another transport, or no delay")

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(f"m{number:03d}" for number in range(self.members))

    @property
    def agent_roles(self) -> tuple[str, ...]:
        """From both ends in turn, so that in a mix one has its own clone and the next shares."""
        return tuple(self.roles[n // 2 if n % 2 else -1 - n // 2] for n in range(self.agents))

    def clone_of(self, member: int) -> int:
        """The number of a member's clone. In a mix, the first half of the team shares one."""
        sharing = {
            Topology.PER_MEMBER: 1,
            Topology.SHARED: self.members,
            Topology.MIXED: (self.members + 1) // 2,
        }
        return max(0, member - sharing[self.topology] + 1)

    @property
    def command(self) -> str:
        """The command that repeats this plan."""
        options = asdict(self) | {"faults": ",".join(self.faults) or "none"}
        return shlex.join(["python", "-m", "stress", *(f"--{k}={v}" for k, v in options.items())])
