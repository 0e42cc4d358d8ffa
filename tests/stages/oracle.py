"""The join rules, one event at a time, written to be read. It shares no code with the product."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

from xxhash import xxh3_64_intdigest

DAY = 86_400_000
LEVELS = ("visitor", "user", "account")
REFUND = "refunded"


@dataclass(eq=False)
class Shown:
    """An impression, and whose it is. `known` is when its visitor became theirs, and `since` when that took hold."""

    event: dict
    settings: dict
    ids: dict = field(default_factory=dict)
    known: dict = field(default_factory=dict)
    since: dict = field(default_factory=dict)

    def __post_init__(self):
        self.time, self.pool = self.event["time"], self.event["pool"]
        self.lines = list(self.event["lines"])
        self.propensities = list(self.event.get("propensities") or [None] * len(self.lines))
        if len(self.propensities) != len(self.lines) or any(
            p is not None and not 0 < p <= 1 for p in self.propensities
        ):
            self.propensities = [0] * len(self.lines)
        self.eligible = self.event.get("eligible") and set(self.event["eligible"])
        self.end = self.time + self.settings["window"]
        self.due = max(self.end, self.event["arrival"]) + self.settings["grace"]
        self.free_from = self.end + self.settings["revisit"]
        self.ids["visitor"], self.known["visitor"], self.since["visitor"] = self.event["visitor"], 0, 0

    @property
    def owners(self):
        """Those whose outcomes count for it."""
        return {(level, self.ids[level]) for level in self.ids if self.since[level] < self.end}

    @property
    def claims(self):
        """Those whose later impressions it stands in the way of, and from when."""
        return {(level, self.ids[level], self.known[level]) for level in self.ids if self.known[level] < inf}

    def contains(self, holder, outcome):
        return holder in self.owners and max(self.time, self.since[holder[0]]) <= outcome["time"] < self.end


class Oracle:
    def __init__(self, pools, link_ttl=90 * DAY, staff=()):
        """`pools` maps a name to its settings, with durations in ms."""
        self.pools, self.staff = pools, set(staff)
        account_windows = [pool["window"] for pool in pools.values() if pool["unit"] == "account"]
        self.counts_accounts = bool(account_windows)
        self.ttl = {"user": link_ttl, "account": link_ttl + max(account_windows, default=0)}
        self.wait = max(DAY, *(pool["grace"] for pool in pools.values()))
        self.clock = None
        self.impressions, self.outcomes, self.closed = [], [], []
        self.links = {"user": defaultdict(list), "account": defaultdict(list)}
        self.lost_days, self.resent_days = {}, {}
        self.observations, self.open, self.watched, self.account = [], [], [], Counter()

    def feed(self, event):
        if self.clock is not None and event["time"] > self.clock + DAY:
            self.account["rejected"] += 1
            return
        event = {**event, "arrival": event["time"] if self.clock is None else self.clock}
        if event["type"] == "impression" and "visitor" not in event:
            event["visitor"] = ("of", event["user"])
        visitor, user, account = map(event.get, LEVELS)
        if visitor and user:
            self.links["user"][visitor].append((event["time"], user))
        if user in self.staff:
            self.account["excluded"] += 1
            return
        if user and account:
            self.links["account"][user].append((event["time"], account))
        if event["type"] == "link":
            self.account["used"] += 1
        elif event["type"] == "impression":
            self.impressions.append(event)
        else:
            event["given"] = event["value"]
            event["value"] *= -1 if event.get("name") == REFUND else 1
            holders = {(level, event[level]) for level in LEVELS if level in event}
            self.outcomes.append({**event, "fate": "unmatched", "holders": holders})
            if event["arrival"] > event["time"] + self.wait:
                self.resent_days[event["time"] // DAY] = event["arrival"]

    def advance(self, clock):
        self.last_clock, self.clock = self.clock or 0, clock
        for window, claims in self.closed:
            claims.update(self._attribute(Shown(window.event, window.settings)).claims)
            if window.settings["unit"] == "account":
                for _, user, known in [claim for claim in claims if claim[0] == "user"]:
                    account, joined, _ = self._owner("account", user, window.time)
                    claims.add(("account", account, max(known, joined)))
        for outcome in self.outcomes:
            if outcome["time"] <= clock:
                self._pass_on(outcome)

        self._drop_repeats_of_own_closed_windows()
        pages, trials = self._pages(), []
        for page in pages:
            rivals = [*self.closed, *((trial, trial.claims) for trial in trials)]
            fate = "repeat" if any(self._repeats(page, *rival) for rival in rivals) else self._bar(page) or "used"
            trials += [page] * (fate == "used")
            joined = fate != "used" and page.time <= clock and self._add_to_trial(page, trials)
            if max(page.due, joined.due if joined else 0) <= clock:
                self.account.update({fate: 1})
                self._forget([page.event])
        self.open = [self._row(trial, self._reward(trial, trial.settings)) for trial in trials if trial.due > clock]
        closed_before = list(self.closed)
        for trial in trials:
            if trial.due <= clock:
                self._close(trial)
        self._let_outcomes_go([page for page in pages if page.due > clock], closed_before)
        self._drop_repeats_of_own_closed_windows()

    def _pass_on(self, outcome):
        """To a device's user and a user's accounts: once it has come and happened, and again after a new link."""
        if "user" not in outcome and ("visitor", outcome.get("visitor")) in outcome["holders"]:
            linked = {(first, user) for first, _, user in self._spans("user", outcome["visitor"])}
            is_news, outcome["linked"] = linked != outcome.get("linked"), linked
            user, _, since = self._owner("user", outcome["visitor"], outcome["time"])
            owner = [("user", user)] * (since <= outcome["time"])
            if is_news and {("user", each) for _, each in linked} & outcome["holders"] - {*owner}:
                outcome["holders"] = {each for each in outcome["holders"] if each[0] == "visitor" or each in owner}
                outcome["holders"] |= {("account", outcome["account"])} if "account" in outcome else set()
            if is_news and owner:
                outcome["holders"].add(("user", user))
                outcome.pop(("joined", user), None)
        users = sorted(who for level, who in outcome["holders"] if level == "user")
        for user in users if self.counts_accounts and "account" not in outcome else ():
            spans = self._spans("account", user)
            joined = {(first, account) for first, _, account in spans}
            is_news, outcome["joined", user] = joined != outcome.get(("joined", user)), joined
            for first, last, account in spans if is_news else ():
                if first - DAY <= outcome["time"] < last + self.ttl["account"]:
                    outcome["holders"].add(("account", account))

    def _pages(self):
        pages = [self._attribute(Shown(each, self.pools[each["pool"]])) for each in self.impressions]
        return sorted(pages, key=self._precedence)

    def _add_to_trial(self, page, trials):
        """It fills the empty slots of its visitor's running trial, or else of the only trial that it repeats.

        Returns that trial, if it had any such slot.
        """
        repeated = [each for each in trials if self._repeats(page, each, each.claims)]
        own = [each for each in repeated if each.ids["visitor"] == page.ids["visitor"]]
        is_only = len(repeated) == 1 and not any(self._repeats(page, *closed) for closed in self.closed)
        if not (own or is_only) or page.time >= (trial := (own or repeated)[0]).end:
            return None
        shared = [level for level, owner in page.ids.items() if trial.ids.get(level) == owner]
        if all(max(max(each.known[at], each.since[at]) for each in (trial, page)) > page.time for at in shared):
            return None
        same = {key: page.event.get(key) == trial.event.get(key) for key in ("visitor", "context", "holdout")}
        if not (same["holdout"] and (same["visitor"] or same["context"] or page.propensities[0])):
            return None
        slots = [set(slot["lines"]) for slot in page.settings.get("slots", {}).values()]
        empty, declared = [slot for slot in slots if not slot & set(trial.lines)], set().union(*slots)
        for line, propensity in zip(page.lines, page.propensities, strict=True):
            for slot in [slot for slot in empty if line in slot]:
                trial.lines.append(line)
                trial.propensities.append(propensity)
                before = declared if trial.eligible is None else trial.eligible
                after = before - slot | slot & (page.eligible or declared)
                trial.eligible = trial.eligible if after == before else after
        return trial if any(slot & set(page.lines) for slot in empty) else None

    def _precedence(self, page):
        event, visitor = page.event, page.ids["visitor"]
        hashed = xxh3_64_intdigest(visitor[-1].encode()) ^ (2**64 - 1) if type(visitor) is tuple else None
        return (
            page.time,
            [page.known.get(level, inf) > page.time for level in ("account", "user")],
            hashed or xxh3_64_intdigest(visitor.encode()),
            sorted(page.lines),
            "context" not in event,
            "holdout" in event,
            json.dumps(event["eligible"]) if "eligible" in event else "",
            event["arrival"],
            page.lines,
            [2 if each is None else each for each in page.propensities],
        )

    def _attribute(self, page):
        below = "visitor"
        for level in LEVELS[1:] if page.settings["unit"] == "account" else ["user"]:
            owner, known, since = self._owner(level, page.ids[below], page.time)
            if owner is None:
                break
            page.ids[level] = owner
            page.known[level], page.since[level] = max(known, page.known[below]), max(since, page.since[below])
            below = level
        return page

    def _repeats(self, page, window, claims):
        if page.pool != window.pool:
            return False
        if window.time <= page.time:
            blocked = {(level, who) for level, who, known in claims if known <= page.time}
            return page.time < window.free_from and bool(blocked & page.owners)
        blocking = {(level, who) for level, who, known in page.claims if known <= window.time}
        owners = {(level, who) for level, who, known in claims if known - DAY < window.end}
        return window.time < page.free_from and bool(blocking & owners)

    def _drop_repeats_of_own_closed_windows(self):
        pages = [Shown(event, self.pools[event["pool"]]) for event in self.impressions]
        others = [page for page in pages if not any(self._repeats(page, *closed) for closed in self.closed)]
        for page in pages:
            may_be_part = len(page.settings.get("slots", ())) > 1 and any(
                (each.pool, each.ids) == (page.pool, page.ids) and each.time <= page.time < each.end for each in others
            )
            if page not in others and not may_be_part:
                self.account["repeat"] += 1
                self._forget([page.event])

    def _bar(self, page):
        is_staff = any(level == "user" and who in self.staff for level, who in page.owners)
        was_known = any(
            who == owner and seen <= page.time < seen + self.ttl[level] and seen <= self.clock
            for level, owner in page.owners - {("visitor", page.ids["visitor"])}
            for links in self.links[level].values()
            for seen, who in links
        )
        arrival, days = (
            page.event["arrival"],
            range((page.time + page.settings["after"]) // DAY, (page.end - 1) // DAY + 1),
        )
        missed_outcomes = arrival > page.time + self.wait and any(
            arrival >= max(self.lost_days.get(day, inf), self.resent_days.get(day, 0) + self.wait) for day in days
        )
        return "excluded" if is_staff or missed_outcomes or (was_known and page.settings["audience"] == "new") else None

    def _close(self, trial):
        self.observations.append(self._row(trial, self._reward(trial, trial.settings, closing=True)))
        for name, metric in trial.settings.get("watch", {}).items():
            self.watched.append((name, *self._row(trial, self._reward(trial, metric, closing=True))))
        self.closed.append((trial, trial.claims))

    def _row(self, trial, reward):
        eligible = None if trial.eligible is None else tuple(sorted(trial.eligible))
        return trial.pool, trial.time, tuple(trial.lines), tuple(trial.propensities), eligible, float(reward)

    def _reward(self, trial, metric, closing=False):
        fitting = [
            outcome
            for outcome in self.outcomes
            if any(trial.contains(holder, outcome) for holder in outcome["holders"])
            and trial.time + metric["after"] <= outcome["time"] <= self.clock
            and outcome.get("pool") in (None, trial.pool)
            and outcome.get("name") in metric.get("outcomes", [outcome.get("name")])
        ]
        seen, counted = set(), []
        for outcome in sorted(fitting, key=lambda each: (each["time"], -each["given"])):
            identity = outcome.get("id", id(outcome)), outcome.get("name") == REFUND
            if closing and outcome["fate"] != "used":
                outcome["fate"] = "duplicate" if identity in seen else "used"
                self.account["used"] += outcome["fate"] == "used"
            counted += [outcome] * (identity not in seen)
            seen.add(identity)
        values, orders = [each["value"] for each in counted], [each for each in counted if each.get("name") != REFUND]
        reward = {
            "sum": sum(values),
            "max": max(values, default=0),
            "count": 2 * len(orders) - len(counted),
            "any": bool(counted) and (orders == counted or sum(values) > 0),
            "active_days": len({each["time"] // DAY for each in orders}),
        }[metric["reward"]]
        return min(reward, metric.get("cap", reward))

    def _is_settled(self, page, level, closed):
        """Whether that level knows it to repeat a closed window, and so keeps no outcome for it."""
        up_to = LEVELS[: LEVELS.index(level) + 1]
        return any(
            self._repeats(page, window, {claim for claim in claims if claim[0] in up_to}) for window, claims in closed
        )

    def _let_outcomes_go(self, pending, closed):
        for outcome in list(self.outcomes):
            if outcome["arrival"] + self.wait <= self.clock:
                holders = outcome["holders"]
                outcome["holders"] = {
                    each
                    for each in holders
                    if any(
                        page.contains(each, outcome) and not self._is_settled(page, each[0], closed) for page in pending
                    )
                }
            if not outcome["holders"]:
                self.outcomes = [each for each in self.outcomes if each is not outcome]
                self.account[outcome["fate"]] += outcome["fate"] != "used"
                if outcome["fate"] == "unmatched":
                    self.lost_days.setdefault(outcome["time"] // DAY, self.clock)

    def _spans(self, level, key):
        """[first, last, owner] for each pair, for as long as it was seen again in time."""
        spans = []
        for seen, owner in sorted(link for link in self.links[level][key] if link[0] <= self.clock):
            span = next((each for each in spans if each[2] == owner and seen < each[1] + self.ttl[level]), None)
            if span:
                span[1] = seen
            else:
                spans.append([seen, seen, owner])
        return spans

    def _owner(self, level, key, time):
        """The owner at that time or else the next one, with when it was first seen and when it began to hold."""
        free_from = 0
        for first, last, owner in self._spans(level, key):
            if last >= free_from:
                if time < last + self.ttl[level]:
                    return owner, first, max(first - DAY, free_from)
                free_from = last + self.ttl[level]
        return None, inf, inf

    def _forget(self, gone):
        self.impressions = [each for each in self.impressions if not any(each is other for other in gone)]
