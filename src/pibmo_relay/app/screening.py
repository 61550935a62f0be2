"""The check that every message passes before it is committed."""

import os
from collections.abc import Sequence

from pibmo_relay.model.compose import leaves_site
from pibmo_relay.model.credentials import environment_secrets, locate_credential
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import Message
from pibmo_relay.store.clone import Store
lazy from pibmo_relay.sites.outgoing import check_can_leave
lazy from pibmo_relay.sites.secrets import load_secrets
lazy from pibmo_relay.sites.settings import Settings


class Screen:
    """This machine's secrets as they are now. Make one for each write, or for a whole batch."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known = environment_secrets(os.environ)
        # Only a machine with a route has a vault's secrets, so no other loads the code for them.
        if (store.state_dir / "sites").is_dir():
            self._known = load_secrets(Settings(store.state_dir)).values

    def check(
        self,
        message: Message,
        files: Sequence[tuple[str, bytes]] = (),
        *,
        allow_secret: bool = False,
    ) -> None:
        """Raise RelayError if `message` holds a credential, or could never reach another site.

        `files` are its attachments, by name. `allow_secret` counts only within the team.
        """
        if leaves_site(message):
            check_can_leave(message, files, self._store)
        elif not allow_secret and (found := locate_credential(message, files, self._known)):
            raise RelayError(
                "credential",
                f"{found}, which git's history would keep for good. Take it out. If it is no "
                "secret, the command line has --allow-secret.",
            )
