"""The settings that decide results. They reach the stages through their logs, so they hold no secret."""

from collections.abc import Container, Mapping
from typing import Any

from stream_app import limits
from stream_app.errors import SettingsError
from stream_app.names import name_fault
from stream_app.settings.events import DEFAULT_SOURCES, EventSettings, Source
from stream_app.settings.overall import overall_table, read_overall
from stream_app.settings.pool import PoolSettings
from stream_app.settings.section import read_section
from stream_app.times import DAY

KEYS = ("events", "sources", "defaults", "pools", "overall")


class Rules:
    def __init__(self, document: Mapping[str, Any], without_defaults: Container[str] = ()) -> None:
        """`document` is shaped like the settings file. `[defaults]` do not reach the pools `without_defaults`."""
        self._without_defaults = without_defaults
        self.document = {key: document[key] for key in KEYS if key in document}
        self.events = read_section(EventSettings, document.get("events", {}), "events")
        self.sources = _sources(document["sources"]) if "sources" in document else DEFAULT_SOURCES
        defaults = table_at(document, "defaults")
        self.defaults = read_section(PoolSettings, defaults, "defaults")
        pools = table_at(document, "pools")
        if len(pools) > limits.POOLS:
            raise SettingsError(f"pools: over {limits.POOLS:,} are declared")
        for name in pools:
            if fault := name_fault(name):
                raise SettingsError(f"pools: the name {name[:40]!r} {fault}")
        self.pools = {name: read_section(PoolSettings, self.table(name), f"pools.{name}") for name in pools}
        has_overall = "overall" in document
        self.overall = read_overall(overall_table(table_at(document, "overall"), defaults)) if has_overall else None
        self._reckon_with(self.defaults, *self.pools.values())

    def _reckon_with(self, *pools: PoolSettings) -> None:
        self.every_pool = (*pools, self.overall) if self.overall else pools
        self.wait_ms = max(DAY, *(pool.grace for pool in self.every_pool))
        """How long an outcome waits for a window or a link."""
        self.counts_accounts = any(pool.unit == "account" for pool in self.every_pool)

    def pool(self, name: str) -> PoolSettings:
        return self.pools.get(name, self.defaults)

    def table(self, name: str) -> dict[str, Any]:
        """A pool's keys as they were written, with those that it takes from `[defaults]`."""
        defaults = {} if name in self._without_defaults else table_at(self.document, "defaults")
        return {**defaults, **table_at(table_at(self.document, "pools"), name, "pools.")}

    def overridden(self, **settings: object) -> "Rules":
        """These rules, with these settings in every pool."""
        defaults = {**table_at(self.document, "defaults"), **settings}
        pools = {name: {**pool, **settings} for name, pool in table_at(self.document, "pools").items()}
        # It takes from `[defaults]` those of the settings that it has any use for.
        own = {key: value for key, value in table_at(self.document, "overall").items() if key not in settings}
        overall = {"overall": own} if self.overall else {}
        return Rules({**self.document, "defaults": defaults, "pools": pools, **overall})


def table_at(document: Mapping[str, Any], key: str, within: str = "") -> Mapping[str, Any]:
    table = document.get(key, {})
    if not isinstance(table, Mapping):
        raise SettingsError(f"{within}{key}: expected a table, written [{within}{key}]")
    return table


def _sources(tables: object) -> tuple[Source, ...]:
    if not isinstance(tables, list) or not tables:
        raise SettingsError("sources: expected one or more tables, each written [[sources]]")
    sources = tuple(read_section(Source, table, f"sources[{at}]") for at, table in enumerate(tables))
    topics = [source.topic for source in sources]
    for at, topic in enumerate(topics):
        if topic in topics[:at]:
            raise SettingsError(f"sources[{at}].topic: {topic!r} is listed twice; one source may carry every type")
    return sources
