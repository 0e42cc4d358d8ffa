"""How to reach the cluster: `[kafka]`."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from stream_app.settings.events import TopicName
from stream_app.settings.section import Duration, Secret, Section
from stream_app.times import MINUTE, SECOND

_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?")
_TOKEN_URL = re.compile(r"(https://[\w.:\[\]-]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/[!-~]*)?", re.ASCII)
_REGISTRY_URL = re.compile(rf"https?://{_ADDRESS.pattern}(/[\w./%~-]*)?", re.ASCII)
_HEADER = re.compile(r"(?!authorization=)[a-z0-9-]+=[ -~]+", re.IGNORECASE | re.ASCII)
_EXTENSION = re.compile(r"(?!auth=)[A-Za-z]+=[ -~]+")  # RFC 7628, section 3.1


class KafkaSettings(Section, frozen=True):
    bootstrap: str = "localhost:9092"
    prefix: TopicName = "stream-app"
    shards: Annotated[int, Meta(ge=1, le=256)] = 8
    session_timeout: Duration = Duration(15 * SECOND)
    """How long a worker may be silent before the others take over its work."""
    checkpoint_every: Duration = Duration(30 * SECOND)
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    username: str | None = None
    password: Secret | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret: Secret | None = None
    scope: str | None = None
    audience: str | None = None
    sasl_extensions: tuple[str, ...] = ()
    aws_region: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: Secret | None = None
    schema_registry: str | None = None
    schema_registry_username: str | None = None
    schema_registry_password: Secret | None = None
    schema_registry_token: Secret | None = None
    schema_registry_headers: tuple[str, ...] = ()
    schema_registry_ca_file: str | None = None
    schema_registry_cert_file: str | None = None
    schema_registry_key_file: str | None = None

    def __post_init__(self) -> None:
        # The address is not quoted back: one that is refused may be a URL with a password in it.
        if not all((match := _ADDRESS.fullmatch(each)) and int(match[2] or 0) < 1 << 16 for each in self.servers):
            raise ValueError(
                '`bootstrap` must be host:port, or several with commas, such as "kafka-1:9092,kafka-2:9092"'
            )
        if len(self.prefix) > 200:
            raise ValueError("`prefix` must be at most 200 characters, to leave room for the topics' names")
        if not SECOND <= self.session_timeout <= 5 * MINUTE:
            raise ValueError("`session_timeout` must be between 1s and 5m")
        if self.checkpoint_every <= 0:
            raise ValueError("`checkpoint_every` must be longer than 0s")
        if self.mechanism == "OAUTHBEARER":
            self._check_oauth()
        elif any((self.token_url, self.aws_region, *self._client, self.scope, self.audience, self.sasl_extensions)):
            raise ValueError("the keys for OAuth need `token_url` or `aws_region`, and no other `sasl_mechanism`")
        elif not self.uses_sasl == (self.username is not None) == (self.password is not None):
            raise ValueError("`username`, `password` and a `security_protocol` with SASL go together")
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError("`ca_file` and `cert_file` need a `security_protocol` with SSL")
        if (self.key_file or (self.key_password and not self.schema_registry_cert_file)) and not self.cert_file:
            raise ValueError("`key_file` and `key_password` need `cert_file`")
        self._check_registry()

    def _check_registry(self) -> None:
        if not self.schema_registry:
            if any(getattr(self, key) for key in self.__struct_fields__ if key.startswith("schema_registry")):
                raise ValueError("the keys for a schema registry need `schema_registry`")
        elif not _REGISTRY_URL.fullmatch(self.schema_registry):
            raise ValueError(
                '`schema_registry` must be one address, such as "https://registry.example.com"; '
                "credentials go in `schema_registry_username` and `schema_registry_password`"
            )
        if bool(self.schema_registry_username) != bool(self.schema_registry_password):
            raise ValueError("`schema_registry_username` and `schema_registry_password` go together")
        if token := self.schema_registry_token:
            if self.schema_registry_password:
                raise ValueError("give `schema_registry_token` or `schema_registry_password`, not both")
            if not re.fullmatch("[!-~]+", token.reveal()):
                raise ValueError("`schema_registry_token` must be the token alone, with no space or line end")
        if not all(map(_HEADER.fullmatch, self.schema_registry_headers)):
            raise ValueError('`schema_registry_headers` must be like ["target-sr-cluster=lsrc-1"]')
        if self.schema_registry_key_file and not self.schema_registry_cert_file:
            raise ValueError("`schema_registry_key_file` needs `schema_registry_cert_file`")

    def _check_oauth(self) -> None:
        if self.username or self.password:
            raise ValueError("OAUTHBEARER takes `client_id` and `client_secret`, not `username` and `password`")
        if not self.uses_sasl:
            raise ValueError("OAUTHBEARER needs a `security_protocol` with SASL")
        if self.aws_region:
            if any((self.token_url, *self._client, self.scope, self.audience)):
                raise ValueError("`aws_region` signs in with AWS's credentials, so it takes no `token_url` or client")
            if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", self.aws_region):
                raise ValueError('`aws_region` must be like "eu-west-1"')
        elif not (self.token_url and all(self._client)):
            raise ValueError("OAUTHBEARER needs `token_url`, `client_id` and `client_secret`, or else `aws_region`")
        elif not _TOKEN_URL.fullmatch(self.token_url):
            raise ValueError("`token_url` must start with https://, unless it is on this machine, and hold no secret")
        if not all(map(_EXTENSION.fullmatch, self.sasl_extensions)):
            raise ValueError('`sasl_extensions` must be like ["logicalCluster=lkc-1", "identityPoolId=pool-1"]')

    @property
    def _client(self) -> tuple[str | None, Secret | None]:
        return self.client_id, self.client_secret

    @property
    def mechanism(self) -> str:
        return self.sasl_mechanism or ("OAUTHBEARER" if self.token_url or self.aws_region else "PLAIN")

    @property
    def servers(self) -> list[str]:
        return [each.strip() for each in self.bootstrap.split(",")]

    @property
    def heartbeat_ms(self) -> int:
        """A worker hears of a rebalance only in answer to a heartbeat."""
        return min(SECOND, self.session_timeout // 6)

    @property
    def protocol(self) -> str:
        """Credentials imply TLS: a password crosses the network in the clear only if the settings say so."""
        signs_in = self.username or self.mechanism == "OAUTHBEARER"
        implied = "SASL_SSL" if signs_in else "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"
        return self.security_protocol or implied

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    def topic(self, name: str) -> str:
        """The full name of one of our own topics or groups."""
        return f"{self.prefix}.{name}"
