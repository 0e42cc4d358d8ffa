from stream_app.model.sums.steps import step_edges

__all__ = ["step_edges"]
