"""Tells a robot from a person by the user agent. In doubt it says person, since a lost outcome is a false zero."""

import re
from functools import cache, lru_cache
from pathlib import Path

import msgspec

# Real agents are far shorter. This bounds both the cache and the time that the patterns take.
_CHARACTERS_READ = 512
# A server-side SDK or a mobile app reports a person's action under its HTTP library's name, so of the list's
# libraries we keep only those made for crawling.
_CRAWLING_LIBRARY = re.compile(r"crawl|scrap|bot|httrack|colly|mechanize|trafilatura|larbin", re.IGNORECASE)
# A phone's model and build are the maker's free text, such as CUBOT, HTC Butterfly or AP3A.240617.008.
_ANDROID_DEVICE = re.compile(r"\((?![^()]*(?:compatible|http|-Google))[^()]*Android[^()]*\)")
_APP_OR_PHONE = re.compile(r"Android|iPhone|iPad|iOS|CFNetwork|Electron/|Fluid/|SogouMSE|ViewSonic")
_CALLS_ITSELF_A_ROBOT = re.compile(
    r"bot\b|crawl|spider|scrap|slurp|headless|phantomjs|selenium|playwright|puppeteer|lighthouse|preview|externalhit",
    re.IGNORECASE,
)
_NAMES_AN_OPERATOR = re.compile(r"compatible;|https?://|\.com\b|\w@\w|[ -]Google|Google-|PTST/|Pingdom|GTmetrix")


def is_bot(user_agent: str, is_page: bool = True) -> bool:
    """An outcome may come from a service that acts for a person, as a payment's webhook does, and a page may not."""
    return _is_bot(user_agent[:_CHARACTERS_READ], is_page)


@lru_cache(maxsize=32_768)
def _is_bot(user_agent: str, is_page: bool) -> bool:
    is_personal = _APP_OR_PHONE.search(user_agent)
    user_agent = _ANDROID_DEVICE.sub("()", user_agent)
    # The list has short words that people's apps carry too, so for those a match is not enough.
    is_suspect = is_page and (not is_personal or _NAMES_AN_OPERATOR.search(user_agent))
    if not (is_suspect or _CALLS_ITSELF_A_ROBOT.search(user_agent)):
        return False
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
