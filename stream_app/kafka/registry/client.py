"""Asks a registry that speaks Confluent's API for schemas. Every call blocks."""

import ssl
from base64 import b64encode
from functools import cached_property
from http.client import HTTPException
from urllib.parse import quote
from urllib.request import Request
from uuid import UUID

import msgspec

from stream_app.errors import SettingsError
from stream_app.kafka.connection import UnreachableError
from stream_app.kafka.tokens import NoToken, tokens_for
from stream_app.kafka.web_requests import answer_to
from stream_app.settings.kafka import KafkaSettings


class RegistryError(UnreachableError):
    """It is away, or refuses us. That says nothing about a record."""


class UnusableSchema(Exception):
    """No record of this schema can be read, however often we ask."""


class Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct):
    text: str = msgspec.field(name="schema")
    kind: str | None = msgspec.field(default=None, name="schemaType")
    """None means AVRO."""
    references: list[Reference] | None = None
    id: int = 0


class RegistryClient:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka, self._url = kafka, (kafka.schema_registry or "").rstrip("/")

    def by_id(self, id: bytes) -> Schema | None:
        """Of the bytes that a record begins with."""
        return self._schema(f"/schemas/{'guids' if id[0] else 'ids'}/{id_text(id)}")

    def latest(self, subject: str) -> Schema | None:
        return self._schema(f"/subjects/{quote(subject, safe='')}/versions/latest")

    def imports(self, schema: Schema, found: dict[str, str] | None = None) -> dict[str, str]:
        """By name, the text of all that it refers to. Each comes after those that it needs."""
        found = {} if found is None else found
        for each in schema.references or ():
            if each.name not in found:
                # A subject that was deleted softly still defines the records that were written with it.
                path = f"/subjects/{quote(each.subject, safe='')}/versions/{each.version}"
                if not (imported := self._schema(path, "&deleted=true")):
                    raise UnusableSchema(f"the registry lacks version {each.version} of {each.subject}")
                self.imports(imported, found)
                found[each.name] = imported.text
        return found

    def _schema(self, path: str, query: str = "") -> Schema | None:
        # The format is Protobuf's descriptor. Other kinds of schema, and some registries, give text all the same.
        status, body = self._get(f"{path}?format=serialized{query}")
        # A wrong address has nothing either, and must not have every record rejected.
        if status == 404 and (b"4040" in body or self._get("/schemas/types")[0] == 200):
            return None
        try:
            return msgspec.json.decode(body if status == 200 else b"", type=Schema)
        except (msgspec.DecodeError, UnicodeError):
            raise RegistryError(
                f"{self._url} answered {status}, and not as a schema registry does; check kafka.schema_registry"
            ) from None

    def _get(self, path: str) -> tuple[int, bytes]:
        where = f"the schema registry at {self._url}"
        try:
            status, body = answer_to(Request(self._url + path, headers=self._headers()), self._trust)
        except NoToken as error:
            raise RegistryError(str(error)) from None
        except (OSError, HTTPException) as error:
            if isinstance(cause := getattr(error, "reason", error), ssl.SSLCertVerificationError):
                raise RegistryError(
                    f"the certificate of {where} is not trusted: {cause.verify_message}; "
                    "check kafka.schema_registry_ca_file"
                ) from None
            raise RegistryError(f"cannot reach {where}: {cause}; check kafka.schema_registry") from None
        if status in (401, 403):
            raise RegistryError(
                f"{where} refused us with {status}; check kafka.schema_registry_username and "
                "kafka.schema_registry_password, or the token, and that they may read every subject of the sources"
            )
        if status == 429 or status >= 500:
            raise RegistryError(f"{where} answered {status}")
        return status, body

    def _headers(self) -> dict[str, str]:
        kafka = self._kafka
        headers = dict(each.split("=", 1) for each in kafka.schema_registry_headers)
        if kafka.schema_registry_password:
            user = f"{kafka.schema_registry_username}:{kafka.schema_registry_password.reveal()}"
            headers["Authorization"] = f"Basic {b64encode(user.encode()).decode()}"
        elif kafka.schema_registry_token:
            headers["Authorization"] = f"Bearer {kafka.schema_registry_token.reveal()}"
        elif kafka.token_url and (tokens := tokens_for(kafka)) and self._url.startswith("https:"):
            headers["Authorization"] = f"Bearer {tokens.current()}"
        return headers | {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        kafka, trust = self._kafka, ssl.create_default_context()
        own = kafka.schema_registry_cert_file, kafka.schema_registry_key_file
        cert_file, key_file = own if own[0] else (kafka.cert_file, kafka.key_file)
        try:
            if ca_file := kafka.schema_registry_ca_file or kafka.ca_file:
                trust.load_verify_locations(ca_file)
            if cert_file:
                trust.load_cert_chain(cert_file, key_file, kafka.key_password.reveal() if kafka.key_password else "")
        except OSError as error:
            raise SettingsError(
                f"kafka.schema_registry_ca_file, _cert_file or _key_file: cannot be loaded as PEM: {error.strerror}"
            ) from None
        return trust


def id_text(id: bytes) -> str:
    return str(UUID(bytes=id[1:]) if id[0] else int.from_bytes(id[1:], signed=True))
