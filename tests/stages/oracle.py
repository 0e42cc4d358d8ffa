"""The join rules, one event at a time, written to be read. It shares no code with the product."""

from collections import Counter, defaultdict

DAY = 86_400_000


class Oracle:
    def __init__(self, pools, link_ttl=90 * DAY, staff=()):
        """`pools` maps a name to window, grace, after (all in ms), reward, cap, outcomes, audience and context."""
        self.pools, self.link_ttl, self.staff = pools, link_ttl, set(staff)
        self.wait = max(DAY, *(pool["grace"] for pool in pools.values()))
        self.clock = None
        self.impressions, self.outcomes, self.links = [], [], defaultdict(list)
        self.observations, self.account = [], Counter()

    def feed(self, event):
        if self.clock is not None and event["time"] > self.clock + DAY:
            self.account["rejected"] += 1
            return
        event = {**event, "arrival": event["time"] if self.clock is None else self.clock}
        if event.get("visitor") and event.get("user"):
            self.links[event["visitor"]].append((event["time"], event["user"]))
        if event.get("user") in self.staff:
            self.account["excluded"] += 1
        elif event["type"] == "link":
            self.account["used"] += 1
        elif event["type"] == "impression":
            self.impressions.append(event)
        else:
            self.outcomes.append({**event, "fate": "unmatched", "spent": set(), "reach": {event.get("visitor")}})

    def advance(self, clock):
        self.clock = clock
        for outcome in self.outcomes:
            if not outcome.get("waited"):
                linked = (
                    visitor for visitor, links in self.links.items() for _, user in links if user == outcome.get("user")
                )
                outcome["reach"].update(linked)
        windows = self._windows()
        for opener, repeats in windows:
            if self._due(opener) <= clock:
                self._close(opener, repeats)
        still_open = [opener for opener, _ in windows if self._due(opener) > clock]
        for outcome in list(self.outcomes):
            if outcome["arrival"] + self.wait <= clock:
                outcome["waited"] = True
                outcome["reach"] = {each["visitor"] for each in still_open if self._contains(each, outcome)}
                if not outcome["reach"]:
                    self.outcomes = [each for each in self.outcomes if each is not outcome]
                    self.account[outcome["fate"]] += outcome["fate"] != "used"

    def _windows(self):
        windows, current = [], {}
        for impression in sorted(self.impressions, key=self._precedence):
            key = impression["visitor"], impression["pool"]
            if key in current and impression["time"] < self._end(current[key][0]):
                current[key][1].append(impression)
            elif not self._excluded(impression):
                current[key] = impression, []
                windows.append(current[key])
            elif self._due(impression) <= self.clock:
                self._forget([impression])
                self.account["excluded"] += 1
        return windows

    def _precedence(self, impression):
        return impression["time"], sorted(impression["lines"]), impression["arrival"], impression["lines"]

    def _close(self, opener, repeats):
        pool, seen, counted = self.pools[opener["pool"]], set(), []
        fitting = [each for each in self.outcomes if self._contains(opener, each) and self._fits(opener, each)]
        for outcome in sorted(fitting, key=lambda each: (each["time"], -each["value"])):
            outcome["spent"].add((opener["visitor"], opener["pool"]))
            if outcome.get("id") and outcome["id"] in seen:
                outcome["fate"] = "used" if outcome["fate"] == "used" else "duplicate"
                continue
            seen.add(outcome.get("id"))
            counted.append(outcome)
            self.account["used"] += outcome["fate"] != "used"
            outcome["fate"] = "used"
        values = [each["value"] for each in counted]
        reward = {
            "sum": sum(values),
            "max": max(values, default=0),
            "count": len(values),
            "any": int(bool(values)),
            "active_days": len({each["time"] // DAY for each in counted}),
        }[pool["reward"]]
        reward = min(reward, pool.get("cap", reward))
        self.observations.append((opener["pool"], opener["time"], tuple(opener["lines"]), float(reward)))
        self.account.update(used=1, repeat=len(repeats))
        self._forget([opener, *repeats])

    def _contains(self, opener, outcome):
        return (
            opener["visitor"] in outcome["reach"]
            and outcome.get("pool") in (None, opener["pool"])
            and opener["time"] <= outcome["time"] < self._end(opener)
            and (opener["visitor"], opener["pool"]) not in outcome["spent"]
        )

    def _fits(self, opener, outcome):
        pool, visitor = self.pools[opener["pool"]], opener["visitor"]
        return (
            outcome["time"] >= opener["time"] + pool["after"]
            and outcome.get("name") in pool.get("outcomes", [outcome.get("name")])
            and (outcome.get("visitor") == visitor or self._owner(visitor, outcome["time"])[0] == outcome["user"])
        )

    def _excluded(self, impression):
        user, since = self._owner(impression["visitor"], impression["time"])
        known = user is not None and since <= impression["time"]
        staff = {user, self._owner(impression["visitor"], self._end(impression) - 1)[0]} & self.staff
        return staff or (known and self.pools[impression["pool"]]["audience"] == "new")

    def _owner(self, visitor, time):
        """The user, and the time of the link."""
        spans = []
        for seen, user in sorted(self.links[visitor]):
            span = next((each for each in spans if each[2] == user and seen < each[1] + self.link_ttl), None)
            if span:
                span[1] = seen
            else:
                spans.append([seen, seen, user])
        free_from = 0
        for first, last, user in spans:
            if last >= free_from:
                if max(first - DAY, free_from) <= time < last + self.link_ttl:
                    return user, first
                free_from = last + self.link_ttl
        return None, None

    def _end(self, impression):
        return impression["time"] + self.pools[impression["pool"]]["window"]

    def _due(self, impression):
        return max(self._end(impression), impression["arrival"]) + self.pools[impression["pool"]]["grace"]

    def _forget(self, gone):
        self.impressions = [each for each in self.impressions if not any(each is other for other in gone)]
