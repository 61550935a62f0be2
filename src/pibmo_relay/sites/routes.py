"""The flush queue's routes to other sites."""

from pathlib import Path

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Site
from pibmo_relay.model.site_results import RouteReport
from pibmo_relay.model.text import count
from pibmo_relay.sites import outgoing
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.lane import sender
from pibmo_relay.sites.settings import LaneRoute, Settings, VaultRoute
from pibmo_relay.sites.vault import checkin
from pibmo_relay.sync.replica import Replica

_MAX_PROBLEMS = 3


async def carry(replica: Replica, *, timeout: float) -> list[RouteReport]:
    """Use every route at once, for `timeout` seconds at most. A failure is in its site's report."""
    sites = await _sites(replica)
    reports: dict[str, RouteReport] = {}

    async def use(site: Site) -> None:
        reports[site.name] = await carry_site(replica, site, timeout=timeout)

    async with trio.open_nursery() as nursery:
        for site in sites:
            nursery.start_soon(use, site)
    return [reports[site.name] for site in sites]


async def carry_site(replica: Replica, site: Site, *, timeout: float) -> RouteReport:
    """As `carry`, for one site."""
    is_here = Settings(replica.store.state_dir).path(site.name).exists()
    exchange = Exchange.begin(replica, site)
    with exchange.attempt("The route", timeout):
        match exchange.settings.load(site.name):
            case VaultRoute() as vault:
                await checkin.check_in(exchange, vault, timeout)
            case LaneRoute() as lane:
                await sender.send(exchange, lane)
    unsent = len(await replica.query(lambda q: outgoing.in_state(q, site, "unsent")))
    problems = list(dict.fromkeys(exchange.problems))
    if len(problems) > _MAX_PROBLEMS + 1:
        problems[_MAX_PROBLEMS:] = [f"And {count(len(problems) - _MAX_PROBLEMS, 'more problem')}."]
    emit(
        "route.finished",
        site=site.name,
        sent=exchange.sent,
        received=exchange.received,
        unsent=unsent,
    )
    pending, elsewhere = (unsent, 0) if is_here else (0, unsent)
    error = " ".join(problems) or None
    return RouteReport(site.name, exchange.sent, exchange.received, pending, elsewhere, error)


async def dry_run(replica: Replica, out: Path) -> list[Path]:
    """Write what a flush would send under `out/<site>/`, and return those files.

    This uses no network, so it takes each vault as last pulled. `out` must be new or empty.
    """
    files: dict[Path, bytes] = {}
    for site in await _sites(replica):
        exchange = Exchange.begin(replica, site)
        planned: dict[str, bytes] = {}
        match exchange.settings.load(site.name):
            case VaultRoute() as vault:
                planned = await checkin.preview(exchange, vault)
            case LaneRoute() as lane:
                planned = await sender.preview(exchange, lane, out / site.name)
            case None:
                exchange.problems.append(f"This machine has no route to the site {site.name!r}.")
        for problem in exchange.problems:
            replica.store.notify(problem)
        files |= {out / site.name / path: data for path, data in planned.items()}
    await trio.to_thread.run_sync(_write_preview, out, files)
    return sorted(files)


def _write_preview(out: Path, files: dict[Path, bytes]) -> None:
    try:
        if out.exists() and any(out.iterdir()):
            raise RelayError("bad_folder", f"{out} is not empty. Name a new folder.")
        if any((folder / ".sg_vault").exists() for folder in out.resolve().parents):
            raise RelayError("bad_folder", f"{out} is inside a vault clone. Name another folder.")
        out.mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise RelayError("bad_folder", f"Cannot write to {out}: {error.strerror}.") from None


async def _sites(replica: Replica) -> list[Site]:
    return await replica.call(lambda: list(replica.store.snapshot().roster.sites.values()))
