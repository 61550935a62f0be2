"""Checking a store and the set-up around it."""

from pathlib import Path

from pibmo_relay.app.core import Core, use_case
lazy from pibmo_relay.doctor.clone import check_identity
lazy from pibmo_relay.doctor.examine import examine
lazy from pibmo_relay.doctor.findings import Diagnosis as Diagnosis
lazy from pibmo_relay.doctor.findings import Finding
lazy from pibmo_relay.install import health


class Doctor(Core):
    @use_case
    async def doctor(
        self, *, fix: bool = False, offline: bool = False, history: bool = False
    ) -> Diagnosis:
        """Check the store and its set-up. With `fix`, repair what is safe to, and flush.

        It looks at recent commits, and at what has changed since it last found all well. With
        `history` it downloads and reads everything, which takes as long as the store is old.
        """
        return await examine(
            self.replica, self._check_setup, fix=fix, offline=offline, history=history
        )

    def _check_setup(self) -> list[Finding]:
        store = self.replica.store
        roster = store.snapshot().roster
        return [
            *check_identity(self._mailbox.identity(roster), roster),
            *(
                Finding("hooks", *fault)
                for fault in health.problems(Path.cwd(), store.path, roster)
            ),
        ]
