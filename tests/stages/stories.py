"""Seeded events that collide on purpose: few visitors, coarse times, shared devices, repeated ids."""

from tests.stages.oracle import DAY

HOUR = DAY // 24
START = 1_767_225_600_000
REWARDS = ["sum", "max", "count", "any", "active_days"]


def random_pools(rng):
    pools = {}
    for name in ["landing", "pricing", "docs"][: rng.randint(1, 3)]:
        window = rng.choice([6 * HOUR, 2 * DAY, 5 * DAY])
        pools[name] = {
            "window": window,
            "grace": rng.choice([0, HOUR, 2 * DAY]),
            "after": rng.choice([0, 0, window // 2]),
            "reward": rng.choice(REWARDS),
            "audience": rng.choice(["all", "all", "new"]),
            **rng.choice([{}, {}, {"cap": 3}, {"outcomes": ["saved"]}]),
        }
    return pools


def config_of(pools, link_ttl=90 * DAY, staff=(), **defaults):
    def written(pool):
        return pool | {key: f"{pool[key] // 1000}s" for key in ("window", "grace", "after")}

    return {
        "events": {"link_ttl": f"{link_ttl // 1000}s", "ignore_users": list(staff)},
        "defaults": {"grace": "0s", **defaults},
        "pools": {name: written(pool) for name, pool in pools.items()},
    }


def random_events(rng, pools, count, visitors=8, days=20):
    events = []
    for _ in range(count):
        visitor, user = f"v{rng.randrange(visitors)}", rng.randrange(visitors // 2)
        # Users' links fall on different milliseconds, since the rules leave a tie between users open.
        linked_time = START + rng.randrange(days * 4) * 6 * HOUR + user
        time, user = linked_time - linked_time % HOUR, f"u{user}"
        kind = rng.choices(["impression", "outcome", "link"], [5, 5, 1])[0]
        if kind == "link":
            event = {"time": linked_time, "visitor": visitor, "user": user}
        elif kind == "impression":
            event = {"time": time, "visitor": visitor, "pool": rng.choice(list(pools))}
            event["lines"] = rng.sample("abcde", rng.randint(1, 3))
            event |= {"user": user, "time": linked_time} if rng.random() < 0.05 else {}
        else:
            who = [{"visitor": visitor}, {"user": user}, {"visitor": visitor, "user": user, "time": linked_time}]
            # Values differ, so that which of two copies counted shows in the account as well as in the reward.
            event = {"time": time, "value": rng.randint(-2000, 4000) / 1024, **rng.choices(who, [5, 4, 1])[0]}
            event |= rng.choice([{}, {"id": f"o{rng.randrange(count // 8 + 1)}"}])
            event |= rng.choice([{}, {"name": "saved"}, {"name": "shared"}])
            event |= rng.choice([{}, {}, {"pool": rng.choice([*pools, "elsewhere"])}])
        events += [{"type": kind, **event}] * rng.choices([1, 2], [9, 1])[0]
    return events
