"""Tells a robot from a person by the user agent."""

import re
from functools import cache, lru_cache
from pathlib import Path

import msgspec

# Real agents are far shorter. This bounds both the cache and the time that the patterns take.
_CHARACTERS_READ = 512
# A server-side SDK or a mobile app reports a person's action under its HTTP library's name, so of the list's
# libraries we keep only those made for crawling.
_CRAWLING_LIBRARY = re.compile(r"crawl|scrap|bot|httrack|colly|mechanize|trafilatura|larbin", re.IGNORECASE)
# People's browsers and screens, whose names contain that of a listed robot.
_LOOKALIKES = re.compile(r"SogouMobileBrowser|SogouMSE|SogouSearch|ViewSonic|Viber/|GoPay/")


def is_bot(user_agent: str) -> bool:
    return _is_listed(user_agent[:_CHARACTERS_READ])


@lru_cache(maxsize=32_768)
def _is_listed(user_agent: str) -> bool:
    user_agent = _LOOKALIKES.sub("", user_agent)
    return any(pattern.search(user_agent) for pattern in _patterns())


@cache
def _patterns() -> list[re.Pattern[str]]:
    from importlib.metadata import distribution

    # Not imported, since the package would read its list in the locale's encoding.
    listed = distribution("crawler-user-agents").locate_file("crawleruseragents/crawler-user-agents.json")

    # `re` factors out a shared first character and then scans for it, which one long alternation would prevent.
    by_initial: dict[str, list[str]] = {}
    for robot in msgspec.json.decode(Path(str(listed)).read_bytes()):
        pattern = robot["pattern"]
        if "http-library" not in robot.get("tags", ()) or _CRAWLING_LIBRARY.search(pattern):
            by_initial.setdefault(pattern if "|" in pattern else pattern[0], []).append(pattern)
    return [re.compile("|".join(patterns)) for patterns in by_initial.values()]
