"""`open_relay_sync`."""

import inspect
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from pibmo_relay import Relay, RelayError, SyncRelay, open_relay_sync
from pibmo_relay.clients.engine import is_callback
from tests.support import run


def opened(member):
    return open_relay_sync(member.store, member.role)


def public(cls):
    return {name: value for name, value in inspect.getmembers(cls) if not name.startswith("_")}


def test_it_has_every_method_of_the_relay():
    wrapped = {name: method.__wrapped__ for name, method in public(SyncRelay).items()}
    assert wrapped == public(Relay), "list the method in SyncRelay"


def test_every_callback_is_named_so_that_the_clients_forward_it():
    taking_functions = {
        (name, parameter.name, parameter.kind is parameter.KEYWORD_ONLY)
        for name, method in public(Relay).items()
        for parameter in inspect.signature(method).parameters.values()
        if "Call" in str(parameter.annotation)
    }
    missed = {word for _, word, keyword in taking_functions if not (keyword and is_callback(word))}
    assert missed == {"look", "size"}, "only a function that computes may run on the engine"


def test_many_threads_share_one_relay(team):
    with opened(team.lead) as relay, ThreadPoolExecutor(8) as pool:
        sent = list(
            pool.map(lambda n: relay.send(to="analyst", subject=f"{n}", body="b"), range(24))
        )
        with pytest.raises(RelayError, match="nobody"):
            relay.send(to="nobody", subject="s", body="b")
        with pytest.raises(TypeError, match="colour"):
            relay.list(colour="red")
    assert [one.message.subject for one in sent] == [f"{n}" for n in range(24)]
    assert team.mail() == sorted(one.id for one in sent)
    with pytest.raises(RuntimeError, match="closed"):
        relay.who()


def test_a_callback_runs_on_the_calling_thread_and_may_use_the_relay(team):
    team.lead.send()
    threads = []

    def answer(message):
        threads.append(threading.current_thread())
        relay.reply(message.id, body="Seen.")

    with opened(team.analyst) as relay:
        relay.read_all(show=answer)
    assert threads == [threading.current_thread()]
    assert len(team.lead.inbox()) == 1


def test_only_what_a_callback_accepted_is_marked_read(team):
    team.lead.send(), team.lead.send()
    seen = []

    async def never_runs(message):
        seen.append(message)

    def refuse_the_second(message):
        if seen:
            raise LookupError
        seen.append(message)

    with opened(team.analyst) as relay:
        with pytest.raises(TypeError, match="async"):
            relay.read_all(show=never_runs)
        with pytest.raises(LookupError):
            relay.read_all(show=refuse_the_second)
        (unread,) = relay.list(unread=True).messages
    assert unread.message.id != seen[0].id


def test_ctrl_c_cancels_the_call_and_leaves_the_relay_usable(team, request):
    # A shell's background job inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    main, stopped = threading.get_ident(), []

    def interrupt_and_wait(_):
        signal.pthread_kill(main, signal.SIGINT)
        try:
            while True:
                trio.from_thread.check_cancelled()
                os.sched_yield()
        finally:
            stopped.append(True)

    with opened(team.lead) as relay:
        with pytest.raises(KeyboardInterrupt):
            relay.view(interrupt_and_wait)
        assert stopped
        assert relay.send(to="analyst", subject="s", body="b").delivery == "pushed"


def test_a_call_that_would_wait_for_itself_is_refused(team):
    with opened(team.lead) as relay, pytest.raises(RuntimeError, match="its own"):
        relay.view(lambda _: relay.who())


def test_a_program_that_never_closes_its_relay_still_ends(team):
    program = (
        "import sys, pibmo_relay\n"
        "block = pibmo_relay.open_relay_sync(sys.argv[1], 'lead')\n"
        "print(block.__enter__().send(to='analyst', subject='s', body='b').id)\n"
    )
    ran = run(sys.executable, "-c", program, team.lead.store)
    assert (ran.stdout.split(), ran.stderr) == (team.mail(), "")


def test_watching_is_a_plain_loop_that_may_use_the_relay(team):
    with opened(team.lead) as relay:
        with relay.watch() as events:
            first = relay.send(to="analyst", subject="First", body="b")
            assert next(events).message.id == first.id
            second = relay.send(to="analyst", subject="Second", body="b")
            assert next(events).message.id == second.id
        with pytest.raises(LookupError), relay.watch():
            raise LookupError
        assert relay.list("sent").total == 2
