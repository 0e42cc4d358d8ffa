"""Events that every release and today's rules make the same of, so that an upgrade half way must change nothing."""

import random

DAY = 86_400_000
HOUR = DAY // 24
START = 1_767_225_600_000
CONFIG = {
    "defaults": {"model": "plain", "bleed": 1.0, "grace": "2d", "window": "2d"},
    "pools": {"landing": {}, "pricing": {"window": "6d"}},
}


def people(seed, count=150):
    """In order of time. Each has one or two devices, which both see their pages before anyone signs in."""
    rng, events = random.Random(seed), []
    for number in range(count):
        start, user = START + rng.randrange(12 * DAY), f"u{number}"
        devices = [f"v{number}-{device}" for device in range(rng.choice([1, 1, 2]))]
        signs_in = rng.random() < 0.6
        for visitor in devices:
            for pool in rng.sample(["landing", "pricing"], rng.randint(1, 2)):
                page = {"type": "impression", "pool": pool, "visitor": visitor, "lines": rng.sample("abcd", 2)}
                page["twin"] = rng.sample("abcd", 2)
                events += [page | {"time": start + rng.randrange(HOUR)} for _ in range(rng.choice([1, 1, 2]))]
            if signs_in:
                linked = start + rng.randrange(HOUR, 20 * HOUR)
                events.append({"type": "link", "time": linked, "visitor": visitor, "user": user})
        for order in range(rng.choice([0, 1, 4])):
            visitor = rng.choice(devices)
            guess = {"visitor": visitor, "user": visitor, "$links": False}
            both = {"visitor": visitor, "user": user}
            # Only today's rules count an outcome that names no user for the user's other device too.
            device = both if signs_in and len(devices) > 1 else {"visitor": visitor}
            who = rng.choice([device, {"user": user}, guess, both][: 3 + signs_in])
            outcome = {
                "type": "outcome",
                "time": start + rng.randrange(HOUR, 8 * DAY),
                "value": rng.randrange(9),
                **who,
            }
            events += [outcome | {"id": f"{user}-{order}"}] * 2 if rng.random() < 0.2 else [outcome]
    return sorted(events, key=lambda event: event["time"])
