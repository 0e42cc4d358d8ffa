"""The live service on one machine, with its log and checkpoints in a folder."""
