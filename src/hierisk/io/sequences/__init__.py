"""The files of `hierisk sequence`: scores and rules in, decisions out."""

from hierisk.io.sequences.scores import Request, Sequences, read_sequences

__all__ = ["Request", "Sequences", "read_sequences"]
