"""Snowplow's enriched events, as TSV or as the JSON that its analytics SDKs and Snowbridge make of that."""

import csv
import re
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any

import msgspec

from stream_app.events.mapping import EventMapping
from stream_app.events.native import OTHER, Event, Id, Time, Unusable, dismissed
from stream_app.events.paths import parsed
from stream_app.events.vendors.common import BOT, Format, Reader, wrong_format

TSV_COLUMNS = 131
# The columns that are of use here or as context, by their place in the TSV.
_PLACES = {
    "app_id": 0, "platform": 1, "collector_tstamp": 3, "event": 5, "event_id": 6, "user_id": 12, "domain_userid": 15,
    "network_userid": 17, "geo_country": 18, "geo_region": 19, "geo_city": 20, "page_url": 29, "page_urlhost": 33,
    "page_urlpath": 35, "refr_urlhost": 39, "refr_medium": 44, "refr_source": 45, "mkt_medium": 47, "mkt_source": 48,
    "mkt_term": 49, "mkt_content": 50, "mkt_campaign": 51, "contexts": 52, "se_category": 53, "se_action": 54,
    "se_label": 55, "se_property": 56, "se_value": 57, "unstruct_event": 58, "tr_total": 61, "useragent": 77,
    "br_family": 79, "br_lang": 83, "os_family": 98, "dvce_type": 101, "derived_contexts": 122, "derived_tstamp": 124,
    "event_name": 126, "event_fingerprint": 129, "true_tstamp": 130,
}  # fmt: skip
_STRUCTURED = ("se_category", "se_label", "se_property", "se_value")
# The end of `"bot": true` or `"spiderOrRobot": true`. Entities are parsed only where there may be a flag.
_TRUE_FLAG = re.compile(rb'bot[\\"]+ *: *true')
_ENTITY = "contexts_com_snowplowanalytics_snowplow_"
_SESSION = _ENTITY + "client_session_1"


class _Row(msgspec.Struct, gc=False):
    event: str | None = None
    event_name: str | None = None
    se_action: Id | None = None
    event_id: Id | None = None
    event_fingerprint: str | None = None
    domain_userid: Id | None = None
    user_id: Id | None = None
    derived_tstamp: Time | None = None
    true_tstamp: Time | None = None
    collector_tstamp: Time | None = None
    platform: str | None = None
    useragent: str | None = None


class _Described(msgspec.Struct, gc=False):
    schema: str
    data: Any = None


class _Wrapper(msgspec.Struct, gc=False):
    data: _Described | list[_Described] | None = None


_row_cells = itemgetter(*(_PLACES[name] for name in _Row.__struct_fields__))
_decode = msgspec.json.Decoder(_Row, strict=False).decode
_decode_wrapper = msgspec.json.Decoder(_Wrapper).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _reader(mapping: EventMapping) -> Reader:
    fill, types, find_account = mapping.filler(_whole), mapping.types, mapping.account_finder(_whole)

    def read(record: bytes) -> Event:
        cells = None if _is_json(record) else _cells(record)
        row = _decode(record) if cells is None else _Row(*_row_cells(cells))
        name = row.se_action if row.event == "struct" else row.event_name or row.event
        if not (name or row.event):
            raise wrong_format("`event_name`")
        time = row.derived_tstamp or row.true_tstamp or row.collector_tstamp
        event = Event(types[name or None], row.event_id or None, time or None, None, row.domain_userid or None)
        event.user, event.name = row.user_id or None, name
        if event.visitor is None and b"client_session" in record:
            event.visitor = _installation(_whole(record))
        if find_account:
            event.account = find_account(_properties(row, record, cells), record)
        if event.type is OTHER:
            return event
        event.user_agent = agent = row.useragent
        # The enrichments take a server's HTTP library for a robot.
        in_browser = row.platform == "web" or not agent or agent.startswith("Mozilla")
        if in_browser and (_TRUE_FLAG.search(record) or b'"Robot' in record) and _is_flagged(_whole(record)):
            return dismissed(BOT, name)
        if row.event_fingerprint:
            event.id = f"{row.event_id} {row.event_fingerprint}"
        return fill(event, _properties(row, record, cells), record)

    return read


def _is_json(record: bytes) -> bool:
    return record.lstrip(b" \r\n")[:1] == b"{"


def _cells(record: bytes) -> list[str]:
    text = record.decode().rstrip("\r\n")
    cells = text.split("\t")
    # Snowplow quotes nothing, but a spreadsheet or a data frame that saves the file again does.
    if '\t"{""' in text:
        with suppress(csv.Error):
            cells = next(csv.reader([text], delimiter="\t"))
    if len(cells) == TSV_COLUMNS:
        return cells
    # An editor may have trimmed the tabs before the last columns, which are optional.
    if not _PLACES["event_name"] < len(cells) < TSV_COLUMNS:
        raise Unusable("not in this format", f"it is not JSON, and has {len(cells)} of the TSV's {TSV_COLUMNS} columns")
    return cells + [""] * (TSV_COLUMNS - len(cells))


def _properties(row: _Row, record: bytes, cells: list[str] | None) -> Any:
    """Of a structured event, its `se_` fields; of a self-describing one, its data."""
    if row.event == "struct":
        whole = _whole(record)
        return {name: whole.get(name) for name in _STRUCTURED}
    if cells is None:
        fields = _decode_fields(record)
        for key in reversed(fields):
            if key[:15] == "unstruct_event_" and (data := parsed(msgspec.json.decode(fields[key]))):
                return data
        text = msgspec.json.decode(fields.get("unstruct_event", b"null"))
    else:
        text = cells[_PLACES["unstruct_event"]]
    described = _described(text)
    return described[0].data if described else None


def _described(column: Any) -> list[_Described]:
    if not column:
        return []
    data = (_decode_wrapper(column) if type(column) is str else msgspec.convert(column, _Wrapper)).data
    return [data] if isinstance(data, _Described) else data or []


def _whole(record: bytes) -> dict[str, Any]:
    """In the JSON form, where each kind of entity is a list under a key made from its schema."""
    if _is_json(record):
        whole: dict[str, Any] = msgspec.json.decode(record)
    else:
        cells = _cells(record)
        whole = {name: cells[at] for name, at in _PLACES.items() if cells[at]}
    entities: dict[str, list[Any]] = {}
    for entity in _described(whole.get("contexts")) + _described(whole.get("derived_contexts")):
        entities.setdefault(_entity_key(entity.schema[:256]), []).append(entity.data)
    return whole | entities


@lru_cache(maxsize=1_024)
def _entity_key(schema: str) -> str:
    """iglu:com.example/pageInfo/jsonschema/1-0-2 gives contexts_com_example_page_info_1."""
    vendor, name, _, version, *_ = [*schema.removeprefix("iglu:").split("/"), "", "", ""]
    name = re.sub(r"(?<=[^A-Z_])(?=[A-Z])", "_", name)
    return re.sub(r"[.-]", "_", f"contexts_{vendor}_{name}_{version.partition('-')[0]}").lower()


def _entity(whole: dict[str, Any], key: str) -> dict[str, Any]:
    """BigQuery's columns add the schema's minor versions to the key, and spell its fields in snake case."""
    found = parsed(
        whole.get(key) or next((each for name, each in whole.items() if name.startswith(key) and each), None)
    )
    fields = found[0] if type(found) is list and found and type(found[0]) is dict else {}
    return {name.replace("_", "").lower(): value for name, value in fields.items()}


def _installation(whole: dict[str, Any]) -> str | None:
    """Mobile trackers have no `domain_userid`, and keep the device's id in the session."""
    found = _entity(whole, _SESSION).get("userid")
    return found if type(found) is str else None


def _is_flagged(whole: dict[str, Any]) -> bool:
    parsed_agent = _entity(whole, "contexts_nl_basjes_yauaa_context_1")
    return (
        _entity(whole, _ENTITY + "bot_detection_1").get("bot") is True
        or _entity(whole, _ENTITY + "client_side_bot_detection_1").get("bot") is True
        or _entity(whole, "contexts_com_iab_snowplow_spiders_and_robots_1").get("spiderorrobot") is True
        or any(str(parsed_agent.get(key)).startswith("Robot") for key in ("deviceclass", "agentclass"))
    )


FORMAT = Format(
    _reader,
    times=("derived_tstamp", "true_tstamp", "collector_tstamp"),
    ids=("user_id", "domain_userid"),
    fields=tuple(_PLACES),
)
