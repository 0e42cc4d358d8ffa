"""`stream-app demo`."""

from itertools import islice

import click

from stream_app.cli.demo_output import print_result
from stream_app.simulation.loop import Simulation
from stream_app.times import DAY, now_ms


@click.command("demo")
@click.option("--no-serve", is_flag=True, help="Print the result and exit.")
@click.option("--days", type=click.IntRange(1, 3_650), default=63, show_default=True, help="How long to simulate.")
@click.option("--visitors", type=click.IntRange(1, 1_000_000), default=500, show_default=True, help="Visitors a day.")
@click.option("--seed", type=int, default=1, show_default=True, help="The same seed brings the same visitors.")
def command(no_serve: bool, days: int, visitors: int, seed: int) -> None:
    """Watch the whole loop on simulated visitors, with no broker."""
    click.echo(f"Simulating {days:,} days of {visitors:,} visitors each.", err=True)
    simulation = Simulation((now_ms() // DAY - days) * DAY, visitors, seed)
    print_result(list(islice(simulation.rounds(), days)))
