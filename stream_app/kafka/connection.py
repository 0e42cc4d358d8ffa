"""What every client needs to connect, and why it could not."""

import asyncio
import logging
import ssl
from collections.abc import Iterable
from typing import Any

from aiokafka import errors

from stream_app.errors import SettingsError, StreamAppError
from stream_app.kafka.internals import collect_hosts, create_conn
from stream_app.kafka.tokens import NoToken, TokenServerAway, tokens_for
from stream_app.settings.kafka import KafkaSettings

Address = tuple[str, int]

CONNECT_SECONDS = 10
REQUEST_SECONDS = 30

# aiokafka logs every retry as an error. Ours are raised once, with their cause.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class BrokerError(StreamAppError):
    """The cluster refused a request, or lacks something that we need."""


class UnreachableError(BrokerError):
    """The cluster does not answer. Trying again later may work."""


def client_options(kafka: KafkaSettings) -> dict[str, Any]:
    """Arguments that all of aiokafka's clients take."""
    return {
        "bootstrap_servers": kafka.servers,
        "client_id": "stream-app",
        "request_timeout_ms": REQUEST_SECONDS * 1_000,
        "retry_backoff_ms": 250,
        **_security(kafka),
    }


def tls_context(kafka: KafkaSettings) -> ssl.SSLContext | None:
    """Verifies the broker's certificate and name, against `ca_file` or else the system's authorities."""
    if not kafka.uses_tls:
        return None
    key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file)
        if kafka.cert_file:
            key = "cert_file, key_file or key_password"
            # With no password at all, OpenSSL would prompt for one.
            password = kafka.key_password.reveal() if kafka.key_password else ""
            context.load_cert_chain(kafka.cert_file, kafka.key_file, password)
    except OSError as error:
        raise SettingsError(f"kafka.{key}: cannot be loaded as PEM: {error.strerror}") from None
    return context


async def why_no_connection(kafka: KafkaSettings, otherwise: str = "", brokers: Iterable[Address] = ()) -> BrokerError:
    """aiokafka's clients drop the cause of a failure to connect, so this connects once more to see it.

    A caller that had been connected gives the brokers that it knows, and `otherwise`, to be said unless one refuses us.
    """
    try:
        if tokens := tokens_for(kafka):
            await asyncio.to_thread(tokens.current)
    except NoToken as error:
        return (UnreachableError if isinstance(error, TokenServerAway) else BrokerError)(str(error))
    addresses = dict.fromkeys([*(each[:2] for each in collect_hosts(kafka.servers, randomize=False)), *brokers])
    faults = await asyncio.gather(*(_fault_at(kafka, *address) for address in addresses))
    refusals = (fault for fault in faults if not isinstance(fault, UnreachableError))
    return next(refusals, UnreachableError(otherwise) if otherwise else faults[0])


async def _fault_at(kafka: KafkaSettings, host: str, port: int) -> BrokerError:
    where = f"Kafka at {host}:{port}"
    hint = f"check that it is up, and that it takes kafka.security_protocol = {kafka.protocol!r} with these credentials"
    try:
        connection = await create_conn(host, port, request_timeout_ms=3_000, **_security(kafka))
    except ssl.SSLCertVerificationError as error:
        return BrokerError(f"the certificate of {where} is not trusted: {error.verify_message}; check kafka.ca_file")
    except errors.SaslAuthenticationFailed as error:
        return BrokerError(f"{where} refused {_refused_credentials(kafka, error)}")
    except (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError):
        return BrokerError(f"{where} does not take SASL with {kafka.mechanism}; check kafka.sasl_mechanism")
    except (ssl.SSLError, ConnectionResetError, errors.KafkaError):
        cause = "it closed the connection"
    except TimeoutError:
        cause = "it does not answer"
    except OSError as error:
        cause = "nothing listens there" if isinstance(error, ConnectionRefusedError) or not error.errno else str(error)
        hint = "check kafka.bootstrap, and that the broker is up"
    else:
        connection.close()
        cause = "it took no request"
    return UnreachableError(f"cannot reach {where}: {cause}; {hint}")


def _refused_credentials(kafka: KafkaSettings, error: Exception) -> str:
    if not (tokens := tokens_for(kafka)):
        return f"the user {kafka.username!r}; check kafka.username and kafka.password"
    tokens.discard()
    said = str(error.args[0] if error.args else "")[:300]
    if kafka.aws_region:
        return f"the AWS credentials: {said}; check kafka.aws_region, and that their policy has kafka-cluster:Connect"
    return f"the token of {kafka.client_id!r}: {said}; check kafka.scope, kafka.audience and kafka.sasl_extensions"


def _security(kafka: KafkaSettings) -> dict[str, Any]:
    return {
        "security_protocol": kafka.protocol,
        "ssl_context": tls_context(kafka),
        "sasl_mechanism": kafka.mechanism,
        "sasl_oauth_token_provider": tokens_for(kafka),
        "sasl_plain_username": kafka.username,
        "sasl_plain_password": kafka.password and kafka.password.reveal(),
    }
