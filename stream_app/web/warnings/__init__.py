"""What looks wrong in a running service. The page shows these, and alerts and notifications follow the warnings."""

from stream_app.web.overview import Overview
from stream_app.web.warnings import delivery, impressions, outcomes, pools
from stream_app.wording.diagnoses import Diagnosis

WARNINGS = (
    *("not_ready", "clock_behind", "posts_refused", "rejections", "no_impressions", "impressions_stopped"),
    *("outcome_names", "outcomes_stopped", "outcomes_unmatched", "outcomes_late", "holdout_share"),
    *("lost_impressions", "bad_draws"),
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
    impressions.probation,
    impressions.shared_user,
    impressions.repeats,
)
# What a fault of the whole service leaves in the pools' funnels.
_FOLLOWS_FROM = {
    "outcomes_stopped": ("outcomes_stopped", "outcomes_unmatched", "outcome_names"),
    "outcomes_unmatched": ("outcomes_unmatched",),
    "repeats": ("repeats", "impressions_stopped"),
    **dict.fromkeys(("rejections", "no_impressions", "impressions_stopped", "probation"), ("impressions_stopped",)),
}


def diagnose(overview: Overview) -> list[Diagnosis]:
    """Of every level: the service's, and then each pool's. What follows from one of the service's is left out."""
    of_pools, found = [*impressions.faults_in_logging(overview), *pools.of_pools(overview)], []
    for diagnosis in filter(None, (check(overview) for check in _OF_THE_SERVICE)):
        alike = [each for each in of_pools if each.advice == diagnosis.advice]
        # What only one pool suffers is said of that pool.
        if len(alike) == 1 and alike[0].level == diagnosis.level:
            continue
        found.append(diagnosis)
        of_pools = [each for each in of_pools if each not in alike and not _follows(each, diagnosis)]
    return found + of_pools


def _follows(effect: Diagnosis, cause: Diagnosis) -> bool:
    is_outranked = effect.level == "warning" and cause.level != "warning"
    return effect.name in _FOLLOWS_FROM.get(cause.name, ()) and not is_outranked


def warnings_of(overview: Overview) -> list[Diagnosis]:
    return [diagnosis for diagnosis in diagnose(overview) if diagnosis.level == "warning"]
