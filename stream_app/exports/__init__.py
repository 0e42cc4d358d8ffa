"""Files of events: reads them as records of a format, and routes those to the source topics."""
