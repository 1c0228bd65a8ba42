"""What live state costs a server: for a request, for events, for feedback, and at a restart.

    python -m benchmarks.server_live

Two servers have the model of `benchmarks.server`, one of them with [live]. Figures are the CPU time
of the server's process, with four calls always waiting.
"""

import argparse
import json
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks import harness, logs
from benchmarks.load import Server, message, started
from benchmarks.logs import ITEM, LABEL, USER
from benchmarks.server import CONTEXT, IDS, add_arguments, bodies, cpu_milliseconds, our_model

PLAIN, LIVE = "Without [live]", "With [live]"
PAGE = 10  # items that a user sees


def post(path: str, body: Any) -> bytes:
    """A call with a JSON body."""
    return message(path, json.dumps(body).encode())


def event_rates(server: Server, log: logs.Log, seconds: float) -> list[dict[str, str]]:
    """Events a second, by the size of a call. Each has an id of its own and the context."""
    pool = pl.read_csv(log.test).select(USER, ITEM, *CONTEXT, LABEL).to_dicts()
    rows, sent = [], 0
    for size in (1, 100, 1000):
        total = round(seconds * min(20_000, 1000 * size)) // size * size
        events = [pool[n % len(pool)] | {"id": n} for n in range(sent, sent + total)]
        sent += total
        calls = [
            post("/events", {"events": events[at : at + size]}) for at in range(0, total, size)
        ]
        before = server.cpu_seconds()
        server.saturate(calls, len(calls))
        rate = total / (server.cpu_seconds() - before)
        rows.append({"Events in a call": f"{size:,}", "Events a CPU second": f"{rate:,.0f}"})
    return rows


def page_cost(server: Server, log: logs.Log, pages: int) -> float:
    """Milliseconds for a request of 500 ids and its feedback, which comes 50 requests later."""
    requests = [json.loads(each.partition(b"\r\n\r\n")[2]) for each in bodies(log, 500, PAGE)[IDS]]
    answers = [json.loads(server.call(post("/rank", each)))["items"] for each in requests]
    calls = []
    for number in range(pages + 50):
        if number < pages:
            calls.append(post("/rank", requests[number % len(requests)] | {"id": number}))
        if (told := number - 50) >= 0:
            seen = answers[told % len(requests)]
            items = [{"item": each["item"], LABEL: int(n == 2)} for n, each in enumerate(seen)]
            calls.append(post("/feedback", {"id": told, "items": items}))
    before = server.cpu_seconds()
    server.saturate(calls, len(calls))
    return 1000 * (server.cpu_seconds() - before) / pages


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_arguments(parser)
    args = parser.parse_args()
    log, pages = (
        logs.generate(args.rows, items=10_000, folder=args.folder),
        round(500 * args.seconds),
    )
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        commands, servers = {}, {}
        for name in (PLAIN, LIVE):
            fitted = our_model(
                log, args.models or Path(scratch), "live" if name == LIVE else "signals"
            )
            model = shutil.copytree(fitted, Path(scratch, name))
            commands[name] = [harness.HEDGERANK, "serve", model, "--port", "0"]
            servers[name] = stack.enter_context(started(commands[name]))
        empty_start = servers[LIVE].cpu_seconds()
        rates = event_rates(servers[LIVE], log, args.seconds)
        costs = {
            f"/rank, {size} ids": cpu_milliseconds(
                servers, dict.fromkeys(servers, bodies(log, size, 20)[IDS]), args.seconds
            )
            for size in (20, 500)
        }
        costs["/rank, 500 ids, and its feedback"] = {
            name: page_cost(server, log, pages) for name, server in servers.items()
        }
        rows = [
            {"CPU ms": work}
            | {name: f"{cost:.3f}" for name, cost in each.items()}
            | {"Added": f"{each[LIVE] / each[PLAIN] - 1:+.0%}"}
            for work, each in costs.items()
        ]
        harness.print_table("Requests", rows)
        harness.print_table("Events", rates)
        events = servers[LIVE].call(message("/metrics")).partition(b"\nhedgerank_events_total ")[2]
        with started(commands[LIVE]) as again:
            print(
                f"\nA start takes {empty_start:.1f} CPU seconds, or {again.cpu_seconds():.1f} with "
                f"{float(events.split()[0]):,.0f} events and {pages:,} pages' feedback to follow."
            )


if __name__ == "__main__":
    main()
