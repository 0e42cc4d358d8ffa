"""How often each line is to be drawn: from a pool's scores to one number a line. It does no I/O."""
