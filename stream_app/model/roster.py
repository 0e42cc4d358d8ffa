from stream_app.model.sums.roster import digest

__all__ = ["digest"]
