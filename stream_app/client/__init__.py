"""For the code that serves pages. It needs only a snapshot, and loads neither Faust nor the model."""

from stream_app.client.page import Page
from stream_app.client.sampler import Sampler

__all__ = ["Page", "Sampler"]
