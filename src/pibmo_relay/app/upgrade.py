"""Moving a store that 0.1.0 made to format 4."""

from dataclasses import dataclass
from typing import Any

from pibmo_relay.app.core import Core, use_case
from pibmo_relay.mailbox.results import Written
from pibmo_relay.model.errors import RelayError
from pibmo_relay.store import binding
from pibmo_relay.store.changes import OpenGate
from pibmo_relay.sync.replica import Delivery


@dataclass(frozen=True)
class Upgraded(Written):
    """`version` is what the store says now, and `bound` how many of its volumes are bound."""

    version: str
    bound: int

    def as_json(self) -> dict[str, Any]:
        return {"version": self.version, "bound": self.bound, **super().as_json()}


class Upgrading(Core):
    @use_case
    async def upgrade(self) -> Upgraded:
        """Open the gate to format 4, and bind the older volumes. 0.1.0 then refuses the store.

        Each step is one commit, so it is safe to interrupt, to repeat, and to run on two clones.
        Raises RelayError, having changed nothing, if the remote cannot be reached.
        """
        replica, store = self.replica, self.replica.store
        if failure := await replica.fetch(replica.policy.timeout):
            raise RelayError("unreachable", f"Nothing was upgraded. {failure}")
        _, delivery = await self._write(lambda tx: tx.apply([OpenGate()]), queue=False)
        if delivery.state in ("pushed", "local"):
            delivery = await self._bind_everything(delivery)

        def result() -> Upgraded:
            snapshot = store.snapshot()
            return Upgraded(*delivery, snapshot.version or "", len(snapshot.bound.volumes))

        return await replica.call(result)

    async def _bind_everything(self, delivery: Delivery) -> Delivery:
        """A large store outlasts one timeout, so this goes on for as long as it gets anywhere."""
        replica = self.replica
        shared = replica.store.snapshot if delivery.state == "local" else replica.store.base

        def loose() -> tuple[int, int]:
            volumes = (snapshot := shared()).loose_volumes[: -binding.LOOSE_VOLUMES]
            return len(volumes), sum(map(snapshot.message_count, volumes))

        left = await replica.call(loose)
        with replica.index.progress("Binding volumes", left[0]) as step:
            while await replica.call(lambda: binding.is_due(shared())):
                if delivery.state == "local":
                    await replica.commit(lambda tx: binding.bind(tx, binding.CATCH_UP))
                else:
                    delivery = await replica.push_binding()
                was, left = left, await replica.call(loose)
                for _ in range(was[0] - left[0]):
                    step()
                if left >= was and delivery.state != "local":
                    break
        return delivery
