"""Reads the settings from a file or a mapping, and from the environment."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from stream_app.errors import SettingsError, nearest
from stream_app.names import composed
from stream_app.settings.events import hashed_id
from stream_app.settings.http import HttpSettings
from stream_app.settings.kafka import KafkaSettings
from stream_app.settings.notify import Notify, read_notify
from stream_app.settings.rules import KEYS, Rules, table_at
from stream_app.settings.section import S, read_section

Config = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Settings:
    kafka: KafkaSettings
    http: HttpSettings
    rules: Rules
    names_a_cluster: bool = False
    """Whether Kafka was asked for, even at its default address."""
    path: str = ""
    """Of the file, if there is one."""
    notify: tuple[Notify, ...] = ()


def load_settings(config: Config = None) -> Settings:
    document = _document(config)
    known = ("kafka", "http", "notify", *KEYS)
    for key in document:
        if key not in known:
            raise SettingsError(f"{key}: unknown key{nearest(key, known)}")
    kafka = _with_environment(KafkaSettings, document, "kafka")
    return Settings(
        read_section(KafkaSettings, kafka, "kafka"),
        read_section(HttpSettings, _with_environment(HttpSettings, document, "http"), "http"),
        Rules(canonical(document)),
        # `serve` reads these two as well.
        names_a_cluster=bool(kafka.keys() - {"shards", "checkpoint_every"}),
        path="" if config is None or isinstance(config, Mapping) else str(Path(config).absolute()),
        notify=read_notify(document.get("notify", ())),
    )


def _document(config: Config) -> dict[str, Any]:
    """As plain JSON values, which is how the rules are stored and compared."""
    try:
        if config is not None and not isinstance(config, Mapping):
            config = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        document: dict[str, Any] = msgspec.to_builtins(dict(config or {}), str_keys=True)
    except OSError as error:
        raise SettingsError(f"cannot read the settings file {config}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{config} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{config} is not valid TOML: {error}") from None
    except TypeError as error:
        raise SettingsError(f"the settings hold a value that TOML cannot: {error}") from None
    return document


def canonical(value: Any) -> Any:
    """With lists for tuples, accents composed as in the names that intake reads, and hashes for people's ids."""
    if isinstance(value, dict):
        return {canonical(key): (_hashed if key == "ignore_users" else canonical)(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(each) for each in value]
    return composed(value) if isinstance(value, str) else value


def _hashed(ids: Any) -> Any:
    """What is not an id is left for the check to refuse."""
    if not isinstance(ids, list | tuple):
        return ids
    return [hashed_id(each) if type(each) in (str, int) else each for each in ids]


def _with_environment(kind: type[S], document: Mapping[str, Any], key: str) -> dict[str, Any]:
    """`STREAM_APP_<TABLE>_<KEY>` wins over the file."""
    table = dict(table_at(document, key))
    for field in msgspec.structs.fields(kind):
        variable = f"STREAM_APP_{key}_{field.name}".upper()
        if text := os.environ.get(variable):
            table[field.name] = _typed(text, {} if field.default_factory is dict else field.default, variable)
    return table


def _typed(text: str, default: object, variable: str) -> object:
    if isinstance(default, tuple):
        return [each.strip() for each in text.split(",")]
    try:
        if isinstance(default, dict):
            return tomllib.loads(f"table = {text}")["table"]
        return msgspec.convert(text, type(default), strict=False) if type(default) in (int, bool) else text
    except (msgspec.ValidationError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"{variable}: {error}") from None
