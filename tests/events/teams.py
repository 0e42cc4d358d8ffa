"""A company that sells to teams: a buyer sees the page, and colleagues mostly do the using.

`solo` brings buyers who use the product themselves. `team` brings twice as many accounts that stay, through colleagues.
"""

import json
import random
from collections import Counter

from stream_app.times import DAY, HOUR, MINUTE, format_time, parse_time

SIGNS_UP = 0.3
STAYS = {"solo": 0.026, "team": 0.051}
BUYER_USES = {"solo": 0.9, "team": 0.1}
START, AS_OF = parse_time("2026-01-05"), "2026-04-01"
SETTINGS = """
[events]
outcomes = ["Report Saved"]
values = { "Order Completed" = "total", "Order Refunded" = "-total" }

[pools.landing]
unit = "account"
window = "28d"
after = "7d"
reward = "any"
outcomes = ["Report Saved"]
watch.revenue = { outcomes = ["Order Completed", "Order Refunded"], reward = "sum" }
"""


def world(seed, buyers):
    """Returns what happened, as (name, time, device, user, account, properties), and each line's true totals."""
    rng, happened, truth = random.Random(seed), [], {line: Counter() for line in STAYS}
    for buyer in range(buyers):
        line, time, account = rng.choice(list(STAYS)), START + rng.randrange(30 * DAY), f"acme-{buyer}"
        happened.append(("Copy Shown", time, f"d{buyer}", None, None, {"pool": "landing", "lines": [line]}))
        truth[line]["windows"] += 1
        if rng.random() >= SIGNS_UP:
            continue
        members = [
            (f"d{buyer}", f"u{buyer}"),
            *((f"d{buyer}.{at}", f"u{buyer}.{at}") for at in range(rng.randint(1, 4))),
        ]
        for at, (device, user) in enumerate(members):
            joined = time + 5 * MINUTE + at * DAY
            # Colleagues pass the page on their way in, and get whichever line.
            if at and rng.random() < 0.5:
                page = {"pool": "landing", "lines": [rng.choice(list(STAYS))]}
                happened.append(("Copy Shown", joined - MINUTE, device, None, None, page))
            happened += [("identify", joined, device, user, None, {}), ("group", joined + 1, device, user, account, {})]
        if rng.random() < STAYS[line] / SIGNS_UP:
            truth[line]["stayed"] += 1
            for device, user in members[:1] if rng.random() < BUYER_USES[line] else members[1:]:
                happened.append(("Report Saved", time + rng.randrange(8 * DAY, 27 * DAY), device, user, None, {}))
        if rng.random() < 0.3:
            total = rng.randrange(20, 200) / 4
            refund = rng.choice([0, 0, total / 2, total])
            truth[line]["revenue"] += total - refund
            # The billing system knows the account, and only sometimes who paid.
            payer = rng.choice([None, members[0][1]])
            happened.append(("Order Completed", time + 6 * DAY, None, payer, account, {"total": total}))
            if refund:
                happened.append(("Order Refunded", time + 6 * DAY + HOUR, None, payer, account, {"total": refund}))
    return happened, truth


def segment(number, name, time, device, user, account, properties):
    message = {"messageId": number, "timestamp": format_time(time), "anonymousId": device, "userId": user}
    if name in ("identify", "group"):
        return message | {"type": name, "groupId": account}
    anonymous = {} if device or user else {"anonymousId": f"billing-{number}"}
    return (
        message
        | anonymous
        | {"type": "track", "event": name, "properties": properties, "context": {"groupId": account}}
    )


def posthog(number, name, time, device, user, account, properties):
    if device:
        properties = properties | {"$device_id": device, "$is_identified": bool(user)}
    if name == "identify":
        properties = properties | {"$anon_distinct_id": device}
    if account:
        properties = properties | {"$groups": {"company": account}}
    name = {"identify": "$identify", "group": "$groupidentify"}.get(name, name)
    distinct = user or device or "billing"
    return {
        "uuid": number,
        "event": name,
        "distinct_id": distinct,
        "timestamp": format_time(time),
        "properties": properties,
    }


def delivered(happened, shape, seed):
    """Shuffled, and with a twentieth delivered twice."""
    rng, lines = random.Random(seed), [json.dumps(shape(number, *each)) for number, each in enumerate(happened, 1)]
    lines += rng.sample(lines, len(lines) // 20)
    rng.shuffle(lines)
    return "\n".join(lines)
