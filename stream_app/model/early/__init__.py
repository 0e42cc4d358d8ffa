"""Early signs: what the signs of life in open windows say of the reward to come."""

from stream_app.model.early.steps import step_edges

__all__ = ["step_edges"]
