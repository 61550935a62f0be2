"""Sparing `git fetch` a walk of the whole store.

After a download, git checks that nothing is missing. To learn what it had already, it opens every
folder of the old tip, and a store has one for each message that was read. So a fetch is given
replacement refs that show each older volume as empty. This clone has those trees whole, and
whatever the download changed has another id, so all that is new is still checked.
"""

from contextlib import suppress

import pygit2

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store import refs
from pibmo_relay.store.clone import Store
from pibmo_relay.store.snapshot import Snapshot

# No other git command, ours or a person's, looks for replacements here.
ENVIRONMENT = {"GIT_REPLACE_REF_BASE": f"{refs.SHORTCUTS}/"}

# These change with nearly every fetch.
_BUSY_VOLUMES = 2
# Each git process of each fetch opens every loose ref.
_MAX_LOOSE = 8


def update_shortcuts(store: Store) -> None:
    """Make the refs follow the branch as last seen. A failure costs only speed, and is silent."""
    wanted = {f"{refs.SHORTCUTS}/{tree}" for tree in _settled_trees(store.base())}
    if not wanted or wanted == set(store.refs_under(refs.SHORTCUTS)):
        return
    with suppress(RelayError, OSError, pygit2.GitError), store.commit_lock():
        refs.clear_stale_lock(store.repo, "packed-refs")
        empty = store.repo.TreeBuilder().write()
        for name in wanted ^ set(store.refs_under(refs.SHORTCUTS)):
            refs.move_ref(store.repo, name, empty if name in wanted else None, store.ref(name))
        if len(list(store.git_dir.glob(f"{refs.SHORTCUTS}/*"))) > _MAX_LOOSE:
            store.repo.compress_references()


def _settled_trees(base: Snapshot) -> list[str]:
    if len(base.volumes) <= _BUSY_VOLUMES:
        return []
    root = (item for item in base.folder("") or () if item.name in ("mail", "roles", "peers"))
    later = list(base.folder("volumes") or ())[:-_BUSY_VOLUMES]
    return [str(item.id) for item in (*root, *later) if item.type_str == "tree"]
