"""`stream-app demo`."""

import signal
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click

from stream_app.cli.demo.output import print_result
from stream_app.cli.messages import say
from stream_app.cli.options import config_option
from stream_app.settings.load import load_settings
from stream_app.simulation.loop import Simulation
from stream_app.times import DAY, now_ms

_SIMULATION_OPTIONS = ("no_serve", "days", "visitors", "seed")


@click.command("demo")
@click.option("--no-serve", is_flag=True, help="Print the result and exit.")
@click.option("--days", type=click.IntRange(1, 3_650), default=56, show_default=True, help="How long to simulate.")
@click.option("--visitors", type=click.IntRange(1, 1_000_000), default=2_000, show_default=True, help="Visitors a day.")
@click.option("--seed", type=int, default=1, show_default=True, help="The same seed brings the same visitors.")
@click.option("--url", help="Send the visitors, in real time, to a running service that declares the demo's pool.")
@config_option
def command(no_serve: bool, days: int, visitors: int, seed: int, url: str | None, config: Path | None) -> None:
    """Watch the whole loop on simulated visitors, with no broker.

    The dashboard is at http://127.0.0.1:6066, unless $STREAM_APP_HTTP_BIND says otherwise. Of a settings file, only
    [http] is used.
    """
    if url:
        _refuse_simulation_options()
        from stream_app.cli.demo.traffic import visit
        from stream_app.cli.live import remote_at

        with _until_stopped():
            visit(remote_at(url, load_settings(config)))
        return
    say(f"Simulating {days:,} days of {visitors:,} visitors each.")
    simulation = Simulation((now_ms() // DAY - days) * DAY, visitors, seed)
    if no_serve:
        print_result(list(islice(simulation.days(), days)))
        return
    import asyncio

    from stream_app.cli.demo.exhibit import exhibit

    with _until_stopped():
        asyncio.run(exhibit(simulation, days, load_settings(config).http))


def _refuse_simulation_options() -> None:
    context = click.get_current_context()
    for name in _SIMULATION_OPTIONS:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(
                f"--{name.replace('_', '-')} does not go with --url, whose visitors come in real time"
            )


def _until_stopped() -> suppress:
    """Ctrl-C is the usual way to end, and a container's SIGTERM is the same."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return suppress(KeyboardInterrupt)
