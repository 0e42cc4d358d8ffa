"""What looks wrong in a running service. The page shows these, and alerts and notifications follow the warnings."""

from collections.abc import Callable

from stream_app.web.overview import Overview
from stream_app.web.warnings import delivery, impressions, outcomes
from stream_app.wording.diagnoses import Diagnosis

CHECKS: dict[str, Callable[[Overview], Diagnosis | None]] = {
    "not_ready": delivery.not_ready,
    "clock_behind": delivery.clock_behind,
    "posts_refused": delivery.posts_refused,
    "rejections": delivery.rejections,
    "no_impressions": impressions.no_impressions,
    "mistyped_pool": impressions.mistyped_pool,
    "impressions_stopped": impressions.impressions_stopped,
    "outcome_names": outcomes.outcome_names,
    "outcomes_stopped": outcomes.outcomes_stopped,
    "no_links": outcomes.no_links,
    "outcomes_unmatched": outcomes.outcomes_unmatched,
    "outcomes_late": delivery.late_events,
    "holdout_share": impressions.holdout_share,
    "lost_impressions": impressions.lost_impressions,
    "one_visitor": impressions.one_visitor,
    "returning": impressions.returning,
}
WARNINGS = [name for name in CHECKS if name not in ("one_visitor", "returning")]
"""The labels of the metric. The last two checks only ever give a notice."""


def diagnose(overview: Overview) -> list[Diagnosis]:
    """Of every level. Causes come first, and what follows from one that was found is left out."""
    return [diagnosis for check in CHECKS.values() if (diagnosis := check(overview))]


def warnings_of(overview: Overview) -> list[Diagnosis]:
    return [diagnosis for diagnosis in diagnose(overview) if diagnosis.level == "warning"]
