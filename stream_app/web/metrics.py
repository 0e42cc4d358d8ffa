"""`/metrics`. The manual, the alert rules and the Grafana dashboard are tested against this catalogue."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice
from typing import Any, Literal, NamedTuple

from aiohttp import web

from stream_app.snapshots import Weights
from stream_app.stages.fates import FATES
from stream_app.times import SECOND
from stream_app.web.overview import Overview
from stream_app.web.overview_cache import OverviewCache
from stream_app.web.service import Service
from stream_app.web.warnings import WARNINGS, warnings_of
from stream_app.wording.verdicts import has_results

# Anyone who can send an impression can make up a pool, so only the first of those declared become labels.
LABELLED_POOLS = 50
_KINDS = ("impression", "outcome", "link", "other", "observation")
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metric(NamedTuple):
    name: str
    type: Literal["counter", "gauge", "histogram"]
    scope: Literal["service", "process"]
    """Every worker reports the same `service` figures, so take their `max`. Only `process` figures add up."""
    labels: tuple[str, ...]
    help: str
    samples: Callable[[Overview], Iterable[tuple[Any, ...]]]
    """Each is the labels' values, then the figure. A histogram's figure is its buckets, then its sum."""


def _version(_: Overview) -> Iterator[tuple[str, int]]:
    from importlib.metadata import version

    yield version("stream-app"), 1


def _delays(overview: Overview) -> Iterator[tuple[list[tuple[str, int]], float]]:
    delays = overview.account.delays
    bounds = [*(str(bound / SECOND) for bound in delays.bounds_ms), "+Inf"]
    yield list(zip(bounds, accumulate(delays.counts), strict=True)), delays.sum_ms / SECOND


def _warnings(overview: Overview) -> Iterator[tuple[str, bool]]:
    found = {warning.name for warning in warnings_of(overview)}
    return ((name, name in found) for name in WARNINGS)


def _by_pool(figure: Callable[[Weights], float | None]) -> Callable[[Overview], Iterator[tuple[str, float]]]:
    def samples(overview: Overview) -> Iterator[tuple[str, float]]:
        for pool in islice(overview.rules.pools, LABELLED_POOLS):
            if (weights := overview.weights(pool)) and (value := figure(weights)) is not None:
                yield pool, value

    return samples


# fmt: off
CATALOGUE = (
    Metric("stream_app_records_read_total", "counter", "service", (),
           "Records read from the sources.",
           lambda now: [(now.account.read,)]),
    Metric("stream_app_events_accepted_total", "counter", "service", ("kind",),
           "Impressions and outcomes that passed intake's checks.",
           lambda now: ((kind, now.ever.count(kind=kind, fate="read")) for kind in _KINDS[:2])),
    Metric("stream_app_records_settled_total", "counter", "service", ("kind", "fate"),
           "Records whose fate is known. A used impression is a closed window.",
           lambda now: ((kind, fate, now.ever.count(kind=kind, fate=fate)) for kind in _KINDS for fate in FATES)),
    Metric("stream_app_pending_records", "gauge", "service", (),
           "Records that wait for a window to close or to open.",
           lambda now: [(now.account.pending,)]),
    Metric("stream_app_rejections_total", "counter", "service", ("reason",),
           "Rejected records. A reason is a fixed phrase, never text from an event.",
           lambda now: now.ever.reasons(fate="rejected").items()),
    Metric("stream_app_late_outcomes_total", "counter", "service", (),
           "Unmatched outcomes that came over `grace` after their time.",
           lambda now: [(now.account.late,)]),
    Metric("stream_app_outcome_delay_seconds", "histogram", "service", (),
           "From an impression to each outcome counted for it, observed as the window closes.",
           _delays),
    Metric("stream_app_open_windows", "gauge", "service", (),
           "Windows that are running or settling.",
           lambda now: [(now.surveyed.total.open,)]),
    Metric("stream_app_open_windows_with_outcome", "gauge", "service", (),
           "Open windows that have an outcome so far.",
           lambda now: [(now.surveyed.total.with_outcome,)]),
    Metric("stream_app_clock_lag_seconds", "gauge", "service", (),
           "How long ago lies the moment up to which every source has been read. Absent until there is one.",
           lambda now: [] if now.clock_lag is None else [(now.clock_lag / SECOND,)]),
    Metric("stream_app_source_lag_records", "gauge", "service", ("topic", "partition"),
           "Records not yet read.",
           lambda now: ((*partition, lag) for partition, lag in now.health.lag.items())),
    Metric("stream_app_warning", "gauge", "service", ("warning",),
           "1 while the health panel shows this warning, else 0.",
           _warnings),
    Metric("stream_app_pools", "gauge", "service", (),
           "Pools that have a snapshot.",
           lambda now: [(len(now.board.pools()),)]),
    Metric("stream_app_pool_observations_total", "counter", "service", ("pool",),
           "Observations learned from, in the pool's phase.",
           _by_pool(lambda weights: weights.observations)),
    Metric("stream_app_pool_mean_reward", "gauge", "service", ("pool",),
           "The mean reward of recent observations.",
           _by_pool(lambda weights: weights.mean_reward if has_results(weights) else None)),
    Metric("stream_app_ready", "gauge", "process", (),
           "1 while `/health/ready` says yes, else 0.",
           lambda now: [(now.health.ready,)]),
    Metric("stream_app_stage_shards", "gauge", "process", ("stage",),
           "Shards that this process owns.",
           lambda now: now.health.shards.items()),
    Metric("stream_app_stage_backlog_records", "gauge", "process", ("stage",),
           "Batches and watermarks that wait for this process's shards.",
           lambda now: now.health.backlog.items()),
    Metric("stream_app_build_info", "gauge", "process", ("version",),
           "Always 1.",
           _version),
)
# fmt: on


def routes(service: Service) -> list[web.RouteDef]:
    cache = OverviewCache[bytes](service)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await cache.answer(None, exposition), headers={"Content-Type": _CONTENT_TYPE})

    return [web.get("/metrics", metrics)]


def exposition(overview: Overview) -> bytes:
    from prometheus_client import PROCESS_COLLECTOR, generate_latest

    return generate_latest(_Catalogued(overview)) + generate_latest(PROCESS_COLLECTOR)


class _Catalogued(NamedTuple):
    overview: Overview

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        families = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily, "histogram": HistogramMetricFamily}
        # A worker that has just started has not read the account yet, and its zeros would pass for a reset.
        has_account = self.overview.board.status("account") is not None
        for metric in CATALOGUE:
            if has_account or metric.type == "gauge":
                family = families[metric.type](metric.name, metric.help, labels=metric.labels)
                for sample in metric.samples(self.overview):
                    family.add_metric(list(map(str, sample[: len(metric.labels)])), *sample[len(metric.labels) :])
                yield family
