"""What the demo learned, beside the truth that only a simulation knows."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from stream_app.cli.terminal_report import print_pool
from stream_app.simulation.loop import Round
from stream_app.simulation.visitors import CONTROL, WINDOW_DAYS, best_page, chance_of_use, true_weights

_COLUMNS = 5


def print_result(rounds: Sequence[Round]) -> None:
    console, weights = Console(highlight=False), rounds[-1].weights
    if not weights["observations"]:
        console.print(f"No window has closed yet: each stays open for {WINDOW_DAYS} days. Try more --days.")
        return
    print_pool(weights)
    lines = sorted(weights["lines"], key=lambda line: -line["weight"])
    truth = true_weights({line["id"]: line["shown"] for line in lines})
    days = [rounds[at] for at in sorted({step * (len(rounds) - 1) // (_COLUMNS - 1) for step in range(_COLUMNS)})]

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
    console.print(f"{rate:.1%} of its visitors go on to use the product; of the control page's, {control_rate:.1%}.")
