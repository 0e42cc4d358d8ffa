"""A Bayesian agent for nominal data: the Optimal Predictor Machine of L. Porta Mana's course book ADA511."""

from stream_app.agent.agent import Agent, build_agent
from stream_app.agent.decisions import Choice, Choices, choose, decide, decide_many
from stream_app.agent.forecasts import Forecast, Forecasts
from stream_app.agent.rows import guess_metadata

__all__ = [
    "Agent",
    "Choice",
    "Choices",
    "Forecast",
    "Forecasts",
    "build_agent",
    "choose",
    "decide",
    "decide_many",
    "guess_metadata",
]
