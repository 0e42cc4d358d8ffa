"""Tokens for SASL OAUTHBEARER: from an OAuth 2 server by client credentials, or signed for MSK's IAM."""

import asyncio
import ssl
import threading
import time
from base64 import b64encode
from functools import lru_cache
from http.client import HTTPException
from urllib.parse import quote_plus, urlencode
from urllib.request import Request

import msgspec
from aiokafka import errors

from stream_app.kafka.internals import AbstractTokenProvider, hear_refused_tokens
from stream_app.kafka.web_requests import answer_to
from stream_app.settings.kafka import KafkaSettings

_RETRY_SECONDS = 2


class NoToken(Exception):
    """The message names the cause, and never a secret."""


class TokenServerAway(NoToken):
    """Trying again later may work."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 120
    """Short where it is unknown, as for IAM, whose token ends with the credentials that signed it."""


class _Refusal(msgspec.Struct):
    error: str
    error_description: str = ""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """One token for all of a process's connections, in any thread.

    A broker closes a connection when its token expires, and aiokafka then opens another. A token is renewed at half
    of its life, so that no connection starts with one that is about to end.
    """

    def __init__(self, kafka: KafkaSettings) -> None:
        hear_refused_tokens()
        self._kafka, self._lock = kafka, threading.Lock()
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0
        self._failure: NoToken | None = None

    def current(self) -> str:
        """It may block. While the token's server fails, the last token serves for as long as it lasts."""
        with self._lock:
            if (asked := time.time()) >= self._renew_at:
                try:
                    grant = _signed_for_iam(self._kafka) if self._kafka.aws_region else _granted(self._kafka)
                except NoToken as error:
                    self._failure, self._renew_at = error, time.time() + _RETRY_SECONDS
                else:
                    self._token, self._failure = grant.access_token, None
                    self._renew_at, self._expires_at = asked + grant.expires_in / 2, asked + grant.expires_in
            if self._failure and time.time() >= self._expires_at:
                raise self._failure.with_traceback(None)
            return self._token

    def discard(self) -> None:
        self._renew_at = self._expires_at = 0

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self.current)
        except NoToken as error:
            # Any other kind of error would end aiokafka's own tasks, which could then never connect again.
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return dict(each.split("=", 1) for each in self._kafka.sasl_extensions)


@lru_cache(maxsize=8)
def tokens_for(kafka: KafkaSettings) -> Tokens | None:
    return Tokens(kafka) if kafka.mechanism == "OAUTHBEARER" else None


def _granted(kafka: KafkaSettings) -> _Grant:
    """RFC 6749, section 4.4."""
    url, secret = kafka.token_url or "", kafka.client_secret.reveal() if kafka.client_secret else ""
    form = {"grant_type": "client_credentials", "scope": kafka.scope, "audience": kafka.audience}
    client = b64encode(f"{quote_plus(kafka.client_id or '')}:{quote_plus(secret)}".encode()).decode()
    headers = {"Authorization": f"Basic {client}", "Accept": "application/json"}
    request = Request(url, urlencode({key: value for key, value in form.items() if value}).encode(), headers)
    try:
        trust = ssl.create_default_context()
        if kafka.ca_file:
            trust.load_verify_locations(kafka.ca_file)
        status, answer = answer_to(request, trust)
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise NoToken(
                f"the certificate of {url} is not trusted: {cause.verify_message}; check kafka.ca_file"
            ) from None
        raise TokenServerAway(f"cannot get a token from {url}: {cause}; check kafka.token_url") from None
    if status == 429 or status >= 500:
        raise TokenServerAway(f"cannot get a token from {url}: it answered {status}")
    try:
        if status == 200:
            return msgspec.json.decode(answer, type=_Grant, strict=False)
        said = msgspec.json.decode(answer, type=_Refusal)
    except (msgspec.DecodeError, UnicodeError):
        raise NoToken(f"{url} answered {status}, and not with a token; check kafka.token_url") from None
    reason = f"{said.error} {said.error_description}".replace(secret, "...").strip()[:300]
    keys = "kafka.client_id and kafka.client_secret" if said.error == "invalid_client" else "kafka.scope and its grants"
    raise NoToken(f"{url} refused the client {kafka.client_id!r} a token: {reason!r}; check {keys}")


def _signed_for_iam(kafka: KafkaSettings) -> _Grant:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    except ImportError:
        raise NoToken("kafka.aws_region needs AWS's signer; install stream-app with its `msk` extra") from None
    try:
        return _Grant(generate_auth_token(kafka.aws_region)[0])
    except Exception as error:  # Each of AWS's sources of credentials fails in its own way.
        # The signer does not check that it found any.
        cause = "none were found" if isinstance(error, AttributeError) else error
        raise NoToken(f"cannot get AWS credentials for kafka.aws_region: {cause}") from None
