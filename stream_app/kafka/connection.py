"""What every client needs to connect, and why it could not."""

import logging
import ssl
from typing import Any

from aiokafka import errors

from stream_app.errors import SettingsError, StreamAppError
from stream_app.kafka.internals import collect_hosts, create_conn
from stream_app.settings.kafka import KafkaSettings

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


async def why_no_connection(kafka: KafkaSettings) -> BrokerError:
    """aiokafka's clients drop the cause of a failed start, so this connects once more to see it."""
    host, port, _ = collect_hosts(kafka.servers, randomize=False)[0]
    where = f"Kafka at {kafka.bootstrap}"
    try:
        connection = await create_conn(host, port, request_timeout_ms=3_000, **_security(kafka))
    except ssl.SSLCertVerificationError as error:
        return BrokerError(f"the certificate of {where} is not trusted: {error.verify_message}; check kafka.ca_file")
    except errors.SaslAuthenticationFailed:
        return BrokerError(f"{where} refused the user {kafka.username!r}; check kafka.username and kafka.password")
    except (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError):
        return BrokerError(f"{where} does not take SASL with {kafka.sasl_mechanism}; check kafka.sasl_mechanism")
    except (ssl.SSLError, ConnectionResetError, errors.KafkaError):
        cause = "it closed the connection"
    except TimeoutError:
        cause = "it does not answer"
    except OSError as error:
        reason = "nothing listens there" if isinstance(error, ConnectionRefusedError) or not error.errno else error
        return UnreachableError(f"cannot reach {where}: {reason}; check kafka.bootstrap, and that the broker is up")
    else:
        connection.close()
        cause = "it took no request"
    hint = f"check that it is up, and that it takes kafka.security_protocol = {kafka.protocol!r} with these credentials"
    return UnreachableError(f"cannot reach {where}: {cause}; {hint}")


def _security(kafka: KafkaSettings) -> dict[str, Any]:
    return {
        "security_protocol": kafka.protocol,
        "ssl_context": tls_context(kafka),
        "sasl_mechanism": kafka.sasl_mechanism,
        "sasl_plain_username": kafka.username,
        "sasl_plain_password": kafka.password and kafka.password.reveal(),
    }
