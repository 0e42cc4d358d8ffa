"""How events get in: from `POST /events` to the source topics, and from those to the stages."""
