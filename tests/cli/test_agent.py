import csv
import io
import json
import random
import shlex
from pathlib import Path
from unicodedata import normalize

import pytest

from stream_app import Agent, Pipeline, build_agent
from tests.agent.worlds import VARIATES, pool_agent, random_rows, small_agent
from tests.commands import run_expecting
from tests.kafka.broker import unique


def write_table(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def snapshots(**lines):
    """The weights rate the lines as the agent's counts do: h3, h1, h2."""
    declared = Pipeline({"pools": {"landing": {"lines": {line: {} for line in lines}}}}).snapshot("landing")
    rated = {line: {"weight": weight, "tried": True} for line, weight in (("h1", 0), ("h2", -0.01), ("h3", 0.01))}
    entries = [entry | rated[entry["id"]] | {"mean": None} | lines[entry["id"]] for entry in declared["lines"]]
    weights = declared | {"version": 2, "mean_reward": 0.1, "lines": entries}
    records = [
        pool_agent().to_snapshot() | {"pool": "landing", "version": 2},
        small_agent().to_snapshot() | {"pool": "landing", "version": 1},
        small_agent().to_snapshot() | {"pool": "pricing", "version": 7},
        weights,
    ]
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("rows.csv", random_rows(0))
    pool_agent().save("pool.json")
    Path("snapshots.jsonl").write_text(snapshots(h1={}, h2={}, h3={}))


def run(command, code=0, stdin=None):
    return run_expecting("agent", *shlex.split(command), status=code, stdin=stdin)


def records(command, stdin=None):
    return [json.loads(line) for line in run(f"{command} --json", stdin=stdin).stdout.splitlines()]


def table(command):
    return list(csv.DictReader(io.StringIO(run(command).stdout)))


def test_infer_by_line_gives_rates_and_intervals():
    answer = records("infer snapshots.jsonl --pool landing --by line --given device=mobile")[3]
    assert answer["values"] == {"line": "h2", "outcome": "some"}
    assert (answer["count"], answer["rows"]) == (60, 1_000)
    assert [answer[name] for name in ("low", "probability", "high")] == pytest.approx([0.048, 0.06, 0.073], abs=1e-3)


@pytest.mark.parametrize("given", ["line=h1,h3", "line=h1 --given line=h3"])
def test_a_table_answers_as_the_library_does(given):
    expected = dict(small_agent().infer(["outcome", "device"], {"line": ["h1", "h3"]}).items())
    rows = table(f"infer rows.csv --predict outcome,device --given {given} --csv")
    assert {(row["outcome"], row["device"]): float(row["probability"]) for row in rows} == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_saved_agent_may_be_indented_or_piped(encoding):
    content = json.dumps(pool_agent().to_snapshot(), indent=2).encode(encoding)
    assert records("infer -", stdin=content) == records("infer pool.json")


def test_cases_keep_their_columns_and_order():
    Path("cases.csv").write_text("id,line,device\n007,h2,mobile\n008,,desktop\n009,h3,mobile\n")
    rows = table("infer pool.json --cases cases.csv")
    assert [(row["id"], row["rows"]) for row in rows] == [("007", "1000"), ("008", "2000"), ("009", "0")]
    assert [float(row["P(some)"]) for row in rows] == pytest.approx([0.06, 0.205, 0.5], abs=1e-3)
    rows = table("decide pool.json --cases cases.csv --utility call=-1,9 --utility wait=0,0")
    assert [row["best"] for row in rows] == ["wait", "call", "call"]


@pytest.mark.parametrize(
    "text",
    [
        "decision,some,none\ncall,9,-1\nwait,0,0\n",
        ",none,some\ncall,-1,9\nwait,0,0\n",
        "none,some,do\n-1,9,call\n0,0,wait",
    ],
)
def test_a_utilities_file_is_matched_by_name(text):
    Path("utilities.csv").write_text(text)
    expected = records("decide pool.json --utility call=-1,9 --utility wait=0,0")
    assert records("decide pool.json --utilities utilities.csv") == expected


@pytest.mark.parametrize(
    "text",
    [
        "do;none;some;Remarks\ncall;-1,5;1200,25;new\nwait;0;0,125;\n",
        'do,none,some\ncall,-1.5,"1,200.25"\nwait,0,0.125\nTotal,-1.5,1200.375\n',
    ],
)
def test_a_utilities_file_may_come_from_a_spreadsheet(text):
    Path("utilities.csv").write_text(text)
    expected = records("decide pool.json --utility call=-1.5,1200.25 --utility wait=0,0.125")
    assert records("decide pool.json --utilities utilities.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("do;none;some\ncall;0;1,200\n", "'call' under 'some' is '1,200'"),
        ("do,none,some\ncall,0,NaN\n", "'call' under 'some' is 'NaN'"),
        ("do,none,somme\ncall,0,1\n", "outcome 'some'; did you mean 'somme'"),
        ("do,none,some\ncall,0,1\ncall,1,0\n", "'call' has two rows"),
    ],
)
def test_doubtful_utilities_are_refused(text, message):
    Path("utilities.csv").write_text(text)
    assert message in run("decide pool.json --utilities utilities.csv", code=1).stderr


def test_a_live_pool_answers_as_its_record_does(broker):
    prefix = unique("agent")
    broker.create_topic(f"{prefix}.snapshots")
    producer = broker.producer()
    for line in snapshots(h1={}, h2={}, h3={"retired": True}).splitlines():
        producer.produce(f"{prefix}.snapshots", line, "{pool}/{kind}".format(**json.loads(line)))
    producer.flush()
    Path("live.toml").write_text(f'[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{prefix}"\n')
    assert records("infer --config live.toml --pool landing --by line") == records("infer pool.json --by line")
    assert best_lines("--config live.toml --pool landing") == [{"line": "h1"}]


def test_values_that_look_alike_are_pointed_out():
    Path("alike.csv").write_text("device,outcome\nmobile,some\nMobile,none\n")
    assert "both 'Mobile' and 'mobile'" in run("metadata alike.csv").stderr


def best_lines(options, stdin=None):
    answers = records(f"decide {options} --choose line --gain some=100", stdin)
    return [answer["values"] for answer in answers if answer["best"]]


def test_choosing_a_line_weighs_costs():
    assert best_lines("pool.json --given device=mobile") == [{"line": "h2"}]
    assert best_lines("pool.json --given device=mobile --cost h2=4") == [{"line": "h1"}]
    assert "any row: h3" in run("decide pool.json --given device=mobile --choose line --gain some=1").stderr


def test_choosing_a_line_respects_slots_and_retirement():
    assert best_lines("- --pool landing", snapshots(h1={}, h2={}, h3={})) == [{"line": "h3"}]
    assert best_lines("- --pool landing", snapshots(h1={}, h2={}, h3={"retired": True})) == [{"line": "h1"}]
    assert best_lines("- --pool landing", snapshots(h1={}, h2={})) == [{"line": "h1"}]
    slotted = snapshots(h1={"slot": "top"}, h2={"slot": "top"}, h3={"slot": "foot"})
    assert best_lines("- --pool landing", slotted) == [{"slot": "top", "line": "h1"}, {"slot": "foot", "line": "h3"}]


def fortunate_pool(reward):
    """h2 is 30% worse than h1 on any day, but had most of its traffic in a good fortnight."""
    rng, pipeline = random.Random(3), Pipeline({"defaults": {"window": "1d", "grace": "0s", "reward": reward}})
    for day in range(28):
        events = []
        for visitor in range(400):
            line = "h2" if rng.random() < (0.85 if day < 14 else 0.15) else "h1"
            who = {"time": 1_772_000_000 + day * 86_400 + visitor, "visitor": f"{day} {visitor}"}
            events.append({"type": "impression", "pool": "landing", "lines": [line], **who})
            if rng.random() < (0.5 if day < 14 else 0.1) * (0.7 if line == "h2" else 1):
                events.append({"type": "outcome", "value": 30, **who})
        pipeline.feed(events)
        pipeline.advance(1_772_000_000 + (day + 1) * 86_400)
    pipeline.advance(1_772_000_000 + 31 * 86_400)
    return "".join(json.dumps(pipeline.snapshot("landing", kind)) + "\n" for kind in ("weights", "agent"))


@pytest.mark.parametrize("reward", ["any", "sum"])
def test_a_pools_line_is_chosen_as_its_weights_rank_it(reward):
    pool = fortunate_pool(reward)
    counted = {row["values"]["line"]: row["probability"] for row in records("infer - --by line", pool)[1::2]}
    assert counted["h2"] > counted["h1"]
    best, other = records("decide - --choose line --gain some=100", pool)
    assert (best["values"], best["best"], other["best"]) == ({"line": "h1"}, True, False)
    assert 0.6 < other["expected"] / best["expected"] < 0.85
    assert best_lines("- --cost h1=20", pool) == [{"line": "h2"}]


def test_a_pools_raw_counts_by_line_come_with_a_caution():
    assert "raw counts" in run("infer snapshots.jsonl --pool landing --by line").stderr
    assert "raw counts" not in run("infer snapshots.jsonl --pool landing --by device").stderr


def test_a_variate_that_ranks_first_only_by_its_many_values_is_named():
    rng = random.Random(1)
    rows = [
        {"offer": at % 2, "zip": rng.randrange(90), "outcome": rng.random() < 0.1 + 0.03 * (at % 2)}
        for at in range(8_000)
    ]
    write_table("zips.csv", rows)
    assert "Chance alone could give as much as zip:" in run("mutual-info zips.csv").stderr
    assert not run("mutual-info zips.csv --variates offer,outcome").stderr


def test_the_weights_by_context_decide_for_each_context():
    *agents, weights = map(json.loads, snapshots(h1={}, h2={}, h3={}).splitlines())
    group = {"windows": 100, "mean_reward": 0.1, "weight": [0, 0], "interval": [[0, 0]] * 2}
    groups = [
        group | {"context": {"device": device}, "mean": means}
        for device, means in (("mobile", [0.2, 0.1]), ("desktop", [0.1, 0.3]))
    ]
    weights["by_context"] = {"chance": 1, "variates": ["device"], "lines": [0, 1], "groups": groups}
    pool = "\n".join(map(json.dumps, [*agents, weights]))
    best = best_lines("- --pool landing --by device", pool)
    assert {each["device"]: each["line"] for each in best} == {"mobile": "h1", "desktop": "h2"}
    assert best_lines("- --pool landing --given device=desktop", pool) == [{"line": "h2"}]


def test_a_decision_by_each_value_is_the_decision_given_it():
    utilities = "--utility call=-1,9 --utility wait=0,0"
    answers = records(f"decide pool.json --by device {utilities}")
    for device in VARIATES["device"]:
        alone = records(f"decide pool.json --given device={device} {utilities}")
        assert [each["expected"] for each in answers if each["values"]["device"] == device] == [
            each["expected"] for each in alone
        ]


def test_columns_that_nobody_asked_about_do_not_inflate_a_rare_rate():
    rng = random.Random(0)
    rows = [
        {"ARM": "ab"[n % 2], "BOUGHT": int(n < 60), **{f"C{c}": rng.randrange(4) for c in range(8)}}
        for n in range(4000)
    ]
    write_table("wide.csv", [row | {"C0": row["C0"] or None} for row in rows])
    for answer in records("infer wide.csv --predict bought --by arm")[1::2]:
        assert (answer["probability"], answer["rows"]) == (pytest.approx(0.015, abs=0.001), 2000)
    ranked = {each["values"]["variates"]: each["shannons"] for each in records("mutual-info wide.csv --about bought")}
    assert ranked["C3"] == records("mutual-info wide.csv --variates BOUGHT,C3 --about BOUGHT")[0]["shannons"]
    Path("cases.csv").write_text("id,arm\n1,a\n")
    assert float(table("infer wide.csv --predict bought --cases cases.csv")[0]["P(1)"]) == pytest.approx(
        0.015, abs=0.001
    )
    run("build wide.csv --variates ARM,BOUGHT,C1,C2,C3,C4 -o wide.json")
    assert "--variates ARM,BOUGHT" in run("infer wide.json --predict BOUGHT --by ARM").stderr


def test_a_repeated_column_matters_only_if_it_is_asked_about():
    Path("twice.csv").write_text("line,note,note,outcome\nh1,a,b,some\nh1,a,b,\\N\n")
    assert records("infer twice.csv --by line")[0]["rows"] == 1
    assert "2 columns are named 'note'" in run("infer twice.csv --by note", code=1).stderr


def test_mutual_information_is_ranked():
    answers = {
        each["values"]["variates"]: each["shannons"]
        for each in records("mutual-info pool.json --from line --from device,line")
    }
    assert list(answers) == ["device, line", "line"]
    assert answers["line"] == pool_agent().mutual_info("outcome", "line")


def test_draws_are_labelled_and_seeded():
    rows = table("draw pool.json --by device --draws 2 --seed 5 --csv")
    assert [(row["draw"], row["device"]) for row in rows] == [
        (n, device) for n in "12" for device in VARIATES["device"]
    ]
    expected = pool_agent().compare("device", "outcome").draws(2, seed=5)[..., 1].ravel().tolist()
    assert [float(row["F(some)"]) for row in rows] == expected


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_a_plot_takes_its_format_from_its_name_and_labels_as_text(kind, start):
    build_agent({"a": [r"$\nonsense{$", "<script>"]}).save("odd.json")
    run(f"plot odd.json --predict a --draws 5 -o plot.{kind}")
    content = Path(f"plot.{kind}").read_bytes()
    assert content.startswith(start)
    assert b"<script>" not in content


def test_adding_and_merging_equal_building_at_once():
    rows = random_rows(1, missing=0.02)
    for name, some in {"all": rows, "first": rows[:90], "second": rows[90:]}.items():
        write_table(f"{name}.csv", some)
        run(f"build {name}.csv -o {name}.agent")
    whole = run("build all.csv")
    assert f"Dropped {sum(None in row.values() for row in rows)} of 200 rows" in whole.stderr
    assert run("build first.csv second.csv").stdout == run("build first.agent second.agent").stdout == whole.stdout
    run("build first.agent second.csv -o first.agent")
    assert Agent.load("first.agent") == Agent.load("all.agent")


def test_awkward_labels_survive_metadata_and_questions():
    labels = ["007", "NA", "1.0", "-1", "a,b", 'say "hi"', "=1+1", "'=2", "<=50K", "café", "two\nlines"]
    write_table("odd.csv", [{"a=b": label, "outcome": "x"} for label in labels])
    run("metadata odd.csv -o metadata.csv")
    assert "'=1+1" in Path("metadata.csv").read_text(encoding="utf-8")
    assert records("describe odd.csv --metadata metadata.csv")[0]["variates"]["a=b"] == sorted(labels)
    for label in labels:
        assert records(f"infer odd.csv --given {shlex.quote(f'a=b={label}')}")[0]["rows"] == 1


def test_metadata_may_be_edited_by_hand():
    Path("metadata.csv").write_text("variate,domainsize,V1,V2,V3\nline,3,h1,h2,h3,h4\noutcome,2,some,none\n")
    (described,) = records("describe rows.csv --metadata metadata.csv")
    assert described["variates"] == {"line": ["h1", "h2", "h3", "h4"], "outcome": ["some", "none"]}


def test_ids_and_amounts_do_not_flatten_the_answer():
    rows = random_rows(0, 400)
    write_table("narrow.csv", rows)
    write_table("wide.csv", [{"id": f"v{n}", "spend": n % 150 / 4, **row} for n, row in enumerate(rows)])
    wide = run("mutual-info wide.csv")
    assert wide.stdout == run("mutual-info narrow.csv").stdout
    assert "amounts: id, spend." in wide.stderr
    assert records("infer wide.csv --given id=v7")[0]["rows"] == 1
    assert "'id' alone has 400 values" in run("infer wide.csv --variates id,outcome").stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("infer rows.csv --given devise=mobile", "did you mean 'device'"),
        ("infer rows.csv --given device=Mobile", "did you mean 'mobile'"),
        ("infer rows.csv --given mobile", "NAME=VALUE"),
        ("infer rows.csv --variates line,device", "name a variate with --predict"),
        ("infer rows.csv --variates lin", "did you mean 'line'"),
        ("infer absent.csv", "absent.csv"),
        ("infer absent.json", "absent.json: No such file"),
        ("infer rows.csv --metadata rows.csv", "variate,domainsize"),
        ("infer snapshots.jsonl", "name one pool; the choices are 'landing', 'pricing'"),
        ("infer snapshots.jsonl --pool landin", "did you mean 'landing'"),
        ("decide pool.json --utility A=1,2,3", "2 outcomes"),
        ("decide pool.json --utility A=1,x", "plain number"),
        ("decide pool.json --choose line --gain sum=1", "unknown value 'sum'"),
        ("decide pool.json --choose line --gain some=1 --cost h9=1", "unknown value 'h9'"),
        ("plot pool.json -o plot.gif", ".png, .svg or .pdf"),
        ("plot pool.json --by line --of sone -o plot.png", "unknown outcome 'sone'"),
        ("build rows.csv -o rows.csv", "rows.csv is already read or written"),
        ("build rows.csv -o absent/agent.json", "No such file"),
        ("metadata rows.csv -o pool.json", "File exists"),
    ],
)
def test_a_fault_is_one_line_that_names_its_cause(command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command, code=1)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "command", ["infer", "infer rows.csv --pool a", "decide pool.json --gain some=1", "decide pool.json --choose line"]
)
def test_options_that_do_not_go_together_are_refused(command):
    assert "Usage:" in run(command, code=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        "infer saved.json --pool café --given entrée=thé",
        "decide saved.json --choose entrée --gain payé=4 --cost thé=1",
        "decide saved.json --choose entrée --utility thé=0,4 --utility eau=0,3",
        "plot saved.json --by entrée --of payé -o plot.svg",
    ],
)
def test_an_accent_is_the_same_however_it_was_typed(command):
    agent = build_agent(None, {"entrée": ["thé", "eau", "thé"], "outcome": ["payé", "none", "none"]})
    Path("saved.json").write_text(json.dumps(agent.to_snapshot() | {"pool": "café"}))
    assert run(normalize("NFD", command)).output == run(command).output
