"""Posts text to a webhook, in the way that Slack's incoming webhooks take it."""

import html
import logging
from hashlib import sha256

import aiohttp

from stream_app.settings.section import Secret
from stream_app.times import SECOND, steady_ms

# Slack advises keeping a message's text under 4,000 characters.
MESSAGE_CHARACTERS = 3_500
_PATIENCE = aiohttp.ClientTimeout(total=10)
_FIRST_WAIT_S, _LONGEST_WAIT_S, _LONGEST_ASKED_WAIT_S = 1, 300, 3_600
_PASSING_STATUSES = (408, 429)

log = logging.getLogger(__name__)


def escaped(text: str) -> str:
    """Slack reads `<...>` as a link or a mention even with formatting off. It knows no entities but these three."""
    return html.escape(text, quote=False)


class Webhook:
    def __init__(self, url: Secret, name: str) -> None:
        self._url, self._name = url, name
        self.id = sha256(url.reveal().encode()).hexdigest()[:16]
        """Stands for the address in what is stored."""
        self._wait_s, self._resting_until = _FIRST_WAIT_S, 0

    @property
    def is_resting(self) -> bool:
        return steady_ms() < self._resting_until

    async def post(self, text: str) -> bool:
        """False if it should be tried again, after a rest. `text` is already escaped."""
        url = self._url.reveal()
        message = {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        try:
            # Only HTTPS goes by the environment's proxy, which then cannot read the address.
            async with (
                aiohttp.ClientSession(timeout=_PATIENCE, trust_env=url.startswith("https:")) as session,
                session.post(url, json=message, allow_redirects=False) as response,
            ):
                status, asked = response.status, response.headers.get("Retry-After", "")
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            # The error's own words may quote the address.
            self._rest(f"gave no answer ({type(error).__name__})")
            return False
        if status >= 500 or status in _PASSING_STATUSES:
            self._rest(f"answered {status}", min(int(asked[:9]), _LONGEST_ASKED_WAIT_S) if asked.isdecimal() else 0)
            return False
        if status >= 300:
            log.error("%s refused a message with status %d, so it is dropped. Check its `url`.", self._name, status)
        self._wait_s = _FIRST_WAIT_S
        return True

    def _rest(self, fault: str, asked_s: int = 0) -> None:
        seconds = max(self._wait_s, asked_s)
        log.warning("%s %s. The message is kept, and tried again in %d s.", self._name, fault, seconds)
        self._resting_until = steady_ms() + seconds * SECOND
        self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)
