"""The pages and docstrings show what their examples print, and the schema fits the records."""

import doctest
import json
import re
from importlib import import_module
from pkgutil import resolve_name

import jsonschema
import numpy as np
import pytest

from stream_app.model.decisions.verdicts import RULES
from stream_app.settings.load import load_settings
from tests.manual import DOCS, page_path, page_text
from tests.model.traffic import DEVICES, date_of, learned, record_of, settings, snapshot_of, varied

SCHEMA = json.loads((DOCS / "schemas/weights.schema.json").read_text())


@pytest.mark.parametrize("page", ["methods.md", "sampling.md", "snapshots.md"])
def test_a_page_shows_what_its_examples_print(page):
    failed, attempted = doctest.testfile(str(page_path(page)), module_relative=False, encoding="utf-8")
    assert attempted and not failed


@pytest.mark.parametrize(
    "module", ["model.sums.moments", "model.inference.latent", "model.publishing.measures", "client.sampler"]
)
def test_a_docstring_shows_what_its_examples_print(module):
    failed, attempted = doctest.testmod(import_module(f"stream_app.{module}"))
    assert attempted and not failed


def test_the_settings_on_the_models_page_are_taken(tmp_path):
    [block] = re.findall(r"^```toml\n(.*?)^```", page_text("reading-results.md"), re.M | re.S)
    (tmp_path / "settings.toml").write_text(block)
    assert load_settings(tmp_path / "settings.toml").rules.pool("landing").watch["tickets"].better == "lower"


def test_the_manual_has_the_rules_of_verdicts_in_their_order():
    rows = re.findall(r"^\| [^`].* \| `(\w+)` \|(?: `(\w+)`)? \|$", page_text("snapshots.md"), re.M)
    assert rows == [(status, reason or "") for status, reason, _ in RULES]


def test_each_function_that_the_methods_name_exists():
    names = re.findall(r"\b(?:sums|inference|decisions)\.\w+\.[\w.]*\w", page_text("methods.md"))
    assert len(names) > 25 and all(resolve_name(f"stream_app.model.{name}") for name in names)


@pytest.mark.parametrize("model", ["adaptive", "plain"])
def test_records_fit_the_schema(model):
    table = {"model": model, "context": DEVICES, "exclude": [date_of(3)]}
    pool = learned(lines={"old": {"text": "Old"}}, **table)
    jsonschema.validate(snapshot_of(pool), SCHEMA)
    pool.configure(settings(**table))
    pool.learn(varied(np.random.default_rng(0), 30_000, 10))
    record = json.loads(json.dumps(snapshot_of(pool), allow_nan=False))
    jsonschema.validate(record, SCHEMA)
    assert record["lift"]["status"] == "measured" and (model == "plain" or record["segments"])
    history = record | record_of(pool, "history") | {"kind": "history"}
    jsonschema.validate(history, json.loads((DOCS / "schemas/history.schema.json").read_text()))


@pytest.mark.parametrize("kind", ["weights", "history"])
def test_every_key_is_named_on_the_page_or_described_in_the_schema(kind):
    schema, page = json.loads((DOCS / f"schemas/{kind}.schema.json").read_text()), page_text("snapshots.md")
    keys = [each for part in (schema, *schema["$defs"].values()) for each in part["properties"].items()]
    assert sorted(key for key, about in keys if f"`{key}`" not in page and "description" not in str(about)) == []
