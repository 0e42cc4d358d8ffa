"""What looks wrong in a running service. The page shows these, and alerts and notifications follow the warnings."""

from stream_app.web.overview import Overview
from stream_app.web.warnings import delivery, impressions, outcomes, pools
from stream_app.wording.diagnoses import Diagnosis

WARNINGS = (
    *("not_ready", "clock_behind", "posts_refused", "rejections", "no_impressions", "impressions_stopped"),
    *("outcome_names", "outcomes_stopped", "outcomes_unmatched", "outcomes_late", "holdout_share", "lost_impressions"),
)
"""The labels of the metric."""
_OF_THE_SERVICE = (
    delivery.not_ready,
    delivery.clock_behind,
    delivery.posts_refused,
    delivery.rejections,
    impressions.no_impressions,
    impressions.impressions_stopped,
    outcomes.outcomes_stopped,
    delivery.late_events,
    impressions.holdout_share,
    impressions.lost_impressions,
    impressions.probation,
    impressions.shared_user,
    impressions.repeats,
)
# What a fault of the whole service leaves in the pools' funnels.
_FOLLOWS_FROM = {
    "outcomes_stopped": ("outcomes_unmatched", "outcome_names"),
    **dict.fromkeys(("rejections", "no_impressions", "probation"), ("impressions_stopped",)),
}


def diagnose(overview: Overview) -> list[Diagnosis]:
    """Of every level: the service's, and then each pool's. What follows from one of the service's is left out."""
    found = [diagnosis for check in _OF_THE_SERVICE if (diagnosis := check(overview))]
    said = {name for each in found for name in (each.name, *_FOLLOWS_FROM.get(each.name, ()))}
    of_pools = [each for each in pools.of_pools(overview) if each.name not in said]
    # A pool's misspelling has the default settings, and is at odds with those too.
    if any(each.name == "no_impressions" for each in of_pools):
        found = [each for each in found if not each.pool or each.pool in overview.rules.pools]
    return found + of_pools


def warnings_of(overview: Overview) -> list[Diagnosis]:
    return [diagnosis for diagnosis in diagnose(overview) if diagnosis.level == "warning"]
