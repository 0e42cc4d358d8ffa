"""Learns which lines of copy bring people who go on using a product."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_app.agent import Agent, build_agent, decide, guess_metadata
    from stream_app.audit.evaluation import evaluate
    from stream_app.errors import StreamAppError
    from stream_app.model.inference.latent import latent_weights, rank_for
    from stream_app.model.sums.moments import Moments
    from stream_app.runners.pipeline import Pipeline
    from stream_app.stages.ids import hash_id

__all__ = [
    "Agent",
    "Moments",
    "Pipeline",
    "StreamAppError",
    "build_agent",
    "decide",
    "evaluate",
    "guess_metadata",
    "hash_id",
    "latent_weights",
    "rank_for",
]

# Loaded on first use, so that `--help` and the client pay only for what they need.
_HOMES = {
    "Agent": "agent",
    "Moments": "model.sums.moments",
    "Pipeline": "runners.pipeline",
    "StreamAppError": "errors",
    "build_agent": "agent",
    "decide": "agent",
    "evaluate": "audit.evaluation",
    "guess_metadata": "agent",
    "hash_id": "stages.ids",
    "latent_weights": "model.inference.latent",
    "rank_for": "model.inference.latent",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
