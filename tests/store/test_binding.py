import json
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import MAX_BODY, encode
from pibmo_relay.store.binding import bind, bind_new
from pibmo_relay.store.changes import Add, additions, unpushed
from pibmo_relay.store.index import Index
from pibmo_relay.store.transaction import Transaction
from tests.store.building import (
    START,
    adding,
    bind_all,
    by_hand,
    commit,
    entries,
    indexed,
    message,
    move,
    new_store,
    paths,
    query,
    written,
)
from tests.support import ROLES, git

MAIL = [message(number, keyed=number % 2 == 1) for number in range(9)]


@pytest.fixture
def store(tmp_path):
    """Nine loose messages in volumes 0 to 4. The first has been read."""
    store = new_store(tmp_path / "store")
    commit(store, adding(*MAIL), reading(MAIL[0]))
    return store


def reading(*messages, role="analyst", fact="read", when=START):
    return lambda tx: [tx.mark(role, one.id, fact, when) for one in messages]


def queue(local, tip, base):
    return Transaction(tip).apply(unpushed(local, tip, base, base))


def test_older_volumes_become_one_line_a_message_and_nothing_else_changes(store):
    loose = store.snapshot()

    bound = bind_all(store)

    assert [path for path in paths(store) if "/" in path and "volumes/" not in path] == [
        f"bound/000{volume}.jsonl" for volume in range(3)
    ]
    assert bound.loose_volumes == [3, 4]
    lines = map(json.loads, bound.read("bound/0000.jsonl", 9999).splitlines())
    assert {line["id"]: line for line in lines}[MAIL[0].id] == {
        "id": MAIL[0].id,
        "pointers": ["analyst/inbox", "lead/sent"],
        "markers": ["analyst/read.20270101T000000Z"],
        "text": encode(MAIL[0]).decode(),
    }
    assert entries(store, bound) == entries(store, loose)
    assert bound.version == "pibmo-relay/4 bound-volumes"
    assert not queue(loose, bound, loose).files
    assert list(queue(bound, loose, loose).files) == [".relay-version"]
    assert additions(loose, bound) == additions(bound, loose) == []


def test_a_store_that_0_1_0_made_is_not_bound(tmp_path):
    store = new_store(tmp_path / "old", made_by_this_release=False)
    commit(store, adding(*MAIL), bind)
    assert bind_all(store).loose_volumes == [0, 1, 2, 3, 4]
    assert store.snapshot().version == "pibmo-relay/3"


def test_each_commit_binds_a_bounded_amount(tmp_path):
    store = new_store(tmp_path / "store", volume_size=300)
    commit(store, adding(*map(message, range(601))))
    assert [commit(store, bind).message_count(0) for _ in range(2)] == [100, 0]
    assert list(store.snapshot().bound.volumes[0]) == [(0, 0)]


def test_a_batch_is_written_bound_at_once_and_is_queued_by_id(tmp_path):
    store = new_store(tmp_path / "store")
    empty = store.snapshot()
    loose = written(store, empty, adding(*MAIL))

    local = commit(store, adding(*MAIL), bind_new)

    assert local.loose_volumes == [3, 4]
    pushed = written(store, empty, lambda tx: tx.apply(unpushed(local, empty, empty, empty)), bind)
    assert entries(store, pushed) == entries(store, loose)
    assert pushed.tree == local.tree


def test_a_repeat_of_a_bound_message_or_marker_adds_nothing(store):
    tx = Transaction(bind_all(store))
    assert tx.add_message(replace(MAIL[1], date=START + timedelta(days=1))) == MAIL[1]
    assert not tx.mark("analyst", MAIL[0].id, "read", START + timedelta(days=1))
    assert tx.files == {}


def test_late_markers_wait_loose_until_there_are_enough(store):
    bind_all(store)
    store.objects.volume_size = 10
    late = commit(store, reading(MAIL[1], MAIL[2]), bind)
    assert bind_all(store).loose_volumes == [0, 1, 3, 4]

    more = commit(store, reading(MAIL[3]))

    assert bind_all(store).loose_volumes == [0, 3, 4]
    assert entries(store, store.snapshot()) == entries(store, more) != entries(store, late)


def test_a_purge_takes_the_line_and_no_stale_clone_brings_it_back(store):
    stale = store.snapshot()
    bind_all(store)
    commit(store, reading(MAIL[1]))

    tip = commit(store, lambda tx: (tx.purge(MAIL[0].id), tx.purge(MAIL[1].id)), bind)

    assert git(store.path, "grep", "-l", "No. [01]", tip.commit, expect=1) == ""
    assert tip.volumes == [0, 1, 2, 3, 4]
    assert not tip.has_volume(0)
    assert not queue(stale, tip, stale).files


def test_a_line_with_a_tombstone_is_not_read(store):
    bind_all(store)
    commit(store, by_hand({f"purged/{MAIL[2].id}": b""}))
    assert query(store, indexed) == {one.id for one in MAIL} - {MAIL[2].id}


@pytest.mark.parametrize("damage", [None, b"", b"not json\n", b"\xff" * (9 << 20)], ids=range(4))
def test_a_bound_file_that_the_branch_lost_is_healed_by_id(store, damage):
    local = bind_all(store)
    tip = written(store, local, by_hand({"bound/0001.jsonl": damage}))

    healing = queue(local, tip, local)

    assert {change.entry.id for change in healing.applied if change.lost} == {
        m.id for m in MAIL[2:4]
    }
    move(store, store.at(healing.write("Heal")))
    assert entries(store, bind_all(store)) == entries(store, local)
    assert store.snapshot().loose_volumes == [3, 4]


def test_what_a_line_cannot_stand_for_stays_loose(store):
    first, second = MAIL[0].id, MAIL[1].id
    odd = {
        f"mail/{second}.md": b"\xffnot a message",
        f"roles/analyst/inbox/{first}.ref": f"{first}\n2020-01-01T00:00:00Z\n".encode(),
        f"roles/builder/flags/{first}/read.20270101T000000Z": b"not empty",
        "mail/notes.txt": b"kept",
    }
    marked = b"\xef\xbb\xbf" + encode(MAIL[2]).replace(b"\n", b"\r\n") + "\u2028\0".encode()
    loose = commit(
        store,
        by_hand(odd | {f"volumes/0001/mail/{MAIL[2].id}.md": marked, f"mail/{first}.eml": b"\xff"}),
    )

    bound = bind_all(store)

    assert entries(store, bound) == entries(store, loose)
    assert {*odd, f"roles/lead/sent/{second}.ref", f"attachments/0000/{first}.eml"} < {
        *paths(store)
    }
    assert bound.loose_volumes == [0, 3, 4]
    assert query(store, lambda q: q.original(first)) == b"\xff"
    purged = commit(store, lambda tx: tx.purge(first))
    assert [path for path in paths(store, purged) if first in path] == [f"purged/{first}"]


def test_the_largest_messages_are_bound_in_files_under_the_limit(tmp_path):
    store = new_store(tmp_path / "store", volume_size=4)
    large = [message(n, keyed=True, body="\x01" * MAX_BODY) for n in range(4)]
    loose = commit(store, adding(*large, *map(message, range(4, 9))))

    bound = bind_all(store)

    sizes = [store.objects.size(blob) for blob in bound.bound.blobs.values()]
    assert len(sizes) == 4
    assert max(sizes) < 8 << 20
    assert entries(store, bound) == entries(store, loose)


@pytest.mark.parametrize("catalogue", [None, b"", b"not a database" * 1000], ids=range(3))
def test_finding_an_id_opens_one_bound_file(tmp_path, catalogue):
    store = new_store(tmp_path / "store")
    mail = [message(number, keyed=True) for number in range(60)]
    commit(store, adding(*mail), bind)
    if catalogue is not None:
        (store.state_dir / "bound.sqlite").write_bytes(catalogue)
    store.reopen()
    assert store.snapshot().locate(mail[41].id) == 20
    store.reopen()

    tx = Transaction(store.snapshot())
    tx.add_message(message(99, keyed=True))
    assert len(store.objects.bound._files) == 0
    assert tx.mark("analyst", mail[7].id, "read", START, 3)
    assert tx.locate(mail[6].id, 3) == 3
    assert len(store.objects.bound._files) == 1
    assert tx.locate(mail[20].id) == 10
    assert len(store.objects.bound._files) == 2


def shown(q):
    folders = [(role, box) for role in ROLES for box in ("inbox", "archive", "sent")]
    return (
        {key: (q.folder(*key), q.total(*key), q.total(*key, unread=True)) for key in folders},
        {one: (q.message(one), [q.facts(one, role) for role in ROLES]) for one in indexed(q)},
        sorted(q.db.execute("SELECT * FROM owed")),
    )


@pytest.mark.parametrize("seed", range(4))
def test_binding_at_any_moment_changes_nothing_that_is_read(tmp_path, seed):
    rng = random.Random(seed)
    plain, bound = (new_store(tmp_path / name, volume_size=3) for name in ("plain", "bound"))
    sent, purged = [], set()
    for number in range(0, 300, 10):
        kept = [one for one in sent if one.id not in purged]
        old = rng.choice(kept) if kept else None
        # Not the newest, whose purge could empty a volume on one side only.
        if kept and old not in sent[-9:] and rng.random() < 0.3:
            purged.add(old.id)
            step = lambda tx, old=old: tx.purge(old.id)  # noqa: E731
        elif kept and rng.random() < 0.4:
            step = reading(*rng.sample(kept, len(kept) // 2), fact=rng.choice(["read", "archived"]))
        else:
            reply = {"in_reply_to": old.id, "thread": old.thread} if old else {}
            new = [
                message(number + n, keyed=n == 1, type="request", cc=("builder",))
                if n % 3 < 2
                else message(number + n, sender="analyst", to=("lead",), type="report", **reply)
                for n in range(rng.choice([1, 1, 3, 10]))
            ]
            sent += new
            step = adding(*new)
        commit(plain, step)
        commit(bound, step, *[bind] * rng.randrange(2))
        assert entries(bound, bound.snapshot()) == entries(plain, plain.snapshot())
        if rng.random() < 0.5:
            assert query(bound, shown) == query(plain, shown)
    assert len(bound.snapshot().bound.volumes) > 3
    Index(bound).discard()
    assert query(bound, shown) == query(plain, shown)


def test_the_index_follows_a_keyed_message_into_a_bound_volume(tmp_path):
    store = new_store(tmp_path / "store")
    empty, keyed = store.snapshot(), MAIL[3]
    commit(store, adding(keyed), reading(keyed))
    assert query(store, lambda q: q.volume(keyed.id)) == 0

    move(store, written(store, empty, adding(*MAIL), reading(keyed, fact="archived"), bind))

    followed = query(store, shown)
    Index(store).discard()
    assert followed == query(store, shown)
    assert store.snapshot().has(Entry("message", 1, keyed.id))


def test_late_mail_from_a_clone_far_behind_lands_in_its_old_volume(tmp_path):
    store = new_store(tmp_path / "store")
    base, late = store.snapshot(), message(50)
    local = written(store, base, adding(late))
    tip = commit(store, adding(*MAIL), bind)

    replayed = queue(local, tip, base)

    assert replayed.applied == [Add(Entry("message", 0, late.id), local.blob(f"mail/{late.id}.md"))]
    move(store, store.at(replayed.write("Deliver")))
    assert bind_all(store).message(0, late.id) == late
    assert store.snapshot().loose_volumes == [3, 4]


@pytest.mark.parametrize(
    "layout",
    [
        lambda values: "".join(json.dumps(one) + "\n" for one in values),
        lambda values: "".join(json.dumps(one, indent=2) + "\n" for one in values),
        lambda values: "\n".join(json.dumps(dict(reversed(one.items()))) for one in values),
        lambda values: (
            "\ufeff"
            + "\n".join(json.dumps(one, indent="\t") for one in values).replace("\n", "\r\n")
        ),
        lambda values: "\r".join(map(json.dumps, values)),
        lambda values: json.dumps(values, indent=2),
        json.dumps,
    ],
    ids=["spaced", "indented", "reordered", "BOM and CRLF", "CR", "indented array", "array"],
)
def test_a_bound_file_that_was_laid_out_anew_reads_the_same(store, layout):
    clean, path = bind_all(store), "bound/0000.jsonl"
    before, lines = query(store, shown), clean.read(path, 9999).splitlines(keepends=True)

    tip = commit(store, by_hand({path: layout([*map(json.loads, lines)]).encode()}))

    assert entries(store, tip) == entries(store, clean)
    assert not queue(clean, tip, clean).files
    Index(store).discard()
    assert query(store, shown) == before
    purged = commit(store, lambda tx: tx.purge(json.loads(lines[0])["id"]))
    assert purged.read(path, 9999) == lines[1]


@pytest.mark.parametrize("pointers", ["", {}, ["a/inbox\nb/inbox\nc/inbox\nd/inbox"]], ids=range(3))
def test_a_line_with_misshapen_pointers_hides_no_other_mail(store, pointers):
    path = "bound/0000.jsonl"
    first, second = bind_all(store).read(path, 9999).splitlines()
    broken = json.loads(first) | {"pointers": pointers}

    tip = commit(store, by_hand({path: json.dumps(broken).encode() + b"\n" + second}))

    others = {one.id for one in MAIL} - {broken["id"]}
    assert query(store, indexed) == {entry.id for entry in entries(store, tip)} == others
