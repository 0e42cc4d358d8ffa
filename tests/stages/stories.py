"""Seeded events that collide on purpose: few visitors, coarse times, shared devices, teams, repeated ids."""

from tests.stages.oracle import DAY, REFUND

HOUR = DAY // 24
START = 1_767_225_600_000
REWARDS = ["sum", "max", "count", "any", "active_days"]
SLOTS = {"headline": {"lines": ["a", "b"]}, "proof": {"lines": ["c", "d"]}, "button": {"lines": ["e"]}}
_DURATIONS = ("window", "grace", "after", "revisit")


def random_pools(rng):
    def metric(window):
        settings = {"after": rng.choice([0, 0, window // 2]), "reward": rng.choice(REWARDS)}
        return settings | rng.choice([{}, {}, {"cap": 3}, {"outcomes": ["saved"]}])

    pools = {}
    for name in ["landing", "pricing", "docs"][: rng.randint(1, 3)]:
        window = rng.choice([6 * HOUR, 2 * DAY, 5 * DAY])
        pools[name] = {
            "window": window,
            "grace": rng.choice([0, HOUR, 2 * DAY]),
            "revisit": rng.choice([0, 0, 2 * DAY, 180 * DAY]),
            "audience": rng.choice(["all", "all", "new"]),
            "unit": rng.choice(["person", "person", "account"]),
            **metric(window),
            **rng.choice([{}, {"slots": SLOTS}]),
            **rng.choice([{}, {"watch": {f"metric-{n}": metric(window) for n in range(rng.randint(1, 2))}}]),
        }
    return pools


def config_of(pools, link_ttl=90 * DAY, staff=(), **defaults):
    def written(table):
        table = table | {key: f"{table[key] // 1000}s" for key in _DURATIONS if key in table}
        return table | ({"watch": {n: written(each) for n, each in table["watch"].items()}} if "watch" in table else {})

    return {
        "events": {"link_ttl": f"{link_ttl // 1000}s", "ignore_users": list(staff), "values": {REFUND: "-value"}},
        "defaults": {"grace": "0s", "context": {"device": ["phone"]}, **defaults},
        "pools": {name: written(pool) for name, pool in pools.items()},
    }


def random_page(rng, most_lines):
    page = {"lines": (lines := rng.sample("abcde", rng.randint(1, most_lines)))}
    odds = [rng.choice([0.1, 0.25, 1]) for _ in lines]
    page |= rng.choices([{}, *({"propensities": each} for each in (odds, [*odds, 1], [0, *odds[1:]]))], [4, 8, 1, 1])[0]
    rarely = {"holdout": True, "context": {"device": "phone"}, "eligible": sorted({*lines, rng.choice("abcde")})}
    return page | {key: value for key, value in rarely.items() if rng.random() < 0.15}


def random_events(rng, pools, count, days=20, sharing=True):
    """Without `sharing`, a device has one user at most, and a user one account."""
    events, visitors = [], rng.choice([8, 24])
    for _ in range(count):
        number = rng.randrange(visitors)
        user = rng.randrange(visitors // 2) if sharing else number // 2
        team = rng.randrange(3) if sharing else user // 2
        # Links fall on different milliseconds, since the rules leave a tie between owners open.
        linked_time = START + rng.randrange(days * 4) * 6 * HOUR + 20 * team + user
        time, visitor, user, account = linked_time - linked_time % HOUR, f"v{number}", f"u{user}", f"t{team}"
        both, member = (
            {"user": user, "time": linked_time, **id} for id in ({"visitor": visitor}, {"account": account})
        )
        kind = rng.choices(["impression", "outcome", "link"], [5, 5, 2])[0]
        if kind == "link":
            event = rng.choice([both, both, member, both | member])
        elif kind == "impression":
            event = {"time": time, "visitor": visitor, "pool": rng.choice(list(pools))}
            event |= both if rng.random() < 0.05 else {}
            if rng.random() < 0.05:
                event = {"pool": event["pool"], "user": user, "time": linked_time}
            for _ in range(rng.choice([0, 0, 0, 2])):
                later = rng.choice([0, 900, HOUR, DAY]) * ("user" not in event)
                events.append({"type": kind, **event, "time": event["time"] + later, **random_page(rng, 2)})
            event |= random_page(rng, 3)
        else:
            who = [{"visitor": visitor}, {"user": user}, both, member, both | member, {"account": account}]
            # Values differ, so that which of two copies counted shows in the account as well as in the reward.
            event = {"time": time, "value": rng.randint(-2000, 4000) / 1024, **rng.choices(who, [10, 8, 2, 1, 1, 1])[0]}
            event |= rng.choice([{}, {"id": f"o{rng.randrange(count // 8 + 1)}"}])
            event |= rng.choice([{}, {"name": "saved"}, {"name": "shared"}, {"name": REFUND}])
            event |= rng.choice([{}, {}, {"pool": rng.choice([*pools, "elsewhere"])}])
        events += [{"type": kind, **event}] * rng.choices([1, 2], [9, 1])[0]
    return events
