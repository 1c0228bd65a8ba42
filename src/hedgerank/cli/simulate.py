"""The `simulate` command."""

from hedgerank.cli.common import Json, Page, Threads, limit_threads, present, say


def simulate(
    experiment: str | None = None,
    /,
    *,
    seeds: int | None = None,
    days: int | None = None,
    table: str | None = None,
    premises: bool = False,
    show: bool = False,
    json: Json = False,
    report: Page = None,
    threads: Threads = None,
) -> None:
    """Try policies against each other on simulated users, who respond, return or leave.

    Args:
        experiment: A TOML file, or the name of a shipped experiment. Leave it out to list those.
        seeds: How many worlds to run, in place of the experiment's own number.
        days: How long each arm runs, in place of the experiment's own number.
        table: For a world that is a table, such as Jester, its file of responses.
        premises: Let video users leave after a bad miss and get bored, and retrieval follow clicks.
        show: Print the experiment's file, as a start for your own, and do not run it.
    """
    limit_threads(threads)
    from hedgerank.simulation import closed_loop
    from hedgerank.simulation.experiment import Experiment, file_of, shipped

    if experiment is None:
        titles = {name: Experiment.read(path).title for name, path in shipped().items()}
        say(titles, "\n".join(f"{name:15}{title}" for name, title in titles.items()), as_json=json)
    elif show:
        print(file_of(experiment).read_text("utf-8", "replace"), end="")
    else:
        result = closed_loop.simulate(
            experiment, seeds=seeds, days=days, table=table, premises=premises, threads=threads
        )
        present(result, as_json=json, page=report)
