"""The one way to change a service: its file, a patch, a reset, a removal or an undo. It does no I/O."""
