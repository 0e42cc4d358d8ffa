"""What the demo learned, beside the truth that only a simulation knows."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from stream_app.cli.terminal_report import print_pool
from stream_app.simulation.loop import SimulatedDay
from stream_app.simulation.site import BAIT, CONTROL, WINDOW_DAYS, best_page, chance_of_use, true_weights

# The days whose traffic is shown, beside the last.
_DAYS = (1, 2, 7, WINDOW_DAYS)


def print_result(past: Sequence[SimulatedDay]) -> None:
    console, weights = Console(highlight=False), past[-1].weights
    print_pool(weights)
    if not weights["observations"] + weights["settling"]:
        console.print("No window has run its length yet, so only early signs steer the traffic.")
        console.print(f"For results, give more --days than the window's {WINDOW_DAYS}.")
        return
    lines = sorted(weights["lines"], key=lambda line: -line["weight"])
    truth = true_weights({line["id"]: line["shown"] for line in lines})
    days = [*(each for each in past[:-1] if each.day in _DAYS), past[-1]]

    table = Table("line", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("learned", "true", *(f"day {each.day}" for each in days)):
        table.add_column(heading, justify="right")
    found = []
    for slot in weights["slots"]:
        rivals = [line for line in lines if line["slot"] == slot["name"]]
        found.append(rivals[0]["id"])
        for line in rivals:
            shares = (f"{each.shares[line['id']]:.0%}" for each in days)
            figures = f"{line['weight']:+.4f}", f"{truth[line['id']]:+.4f}"
            table.add_row(line["id"], *figures, *shares, end_section=line is rivals[-1])
    console.print("Each line's learned and true effect, and its share of the traffic", style="bold")
    console.print(table)
    verdict = "which is truly the best" if found == best_page() else f"though the best is {', '.join(best_page())}"
    console.print(f"\nBest page found: {', '.join(found)}, {verdict}.")
    rate, control_rate = chance_of_use(found), chance_of_use(CONTROL)
    console.print(f"{rate:.1%} of its visitors use the product in week two; of the control page's, {control_rate:.1%}.")
    day = next((each.day for each in past if BAIT in _called_bait(each)), None)
    outcome = f"It was found out on day {day}" if day else "It has not been found out yet"
    console.print(f"The line {BAIT!r} is bait: it wins the most sign-ups, and they do not stay.\n{outcome}.")


def _called_bait(today: SimulatedDay) -> list[str]:
    return [line["id"] for line in today.weights["lines"] if line.get("early", {}).get("bait")]
