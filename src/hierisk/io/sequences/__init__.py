"""The files of `hierisk sequence`: scores and rules in, decisions out."""

from hierisk.io.sequences.scores import SequenceOptions, Sequences, read_sequences

__all__ = ["SequenceOptions", "Sequences", "read_sequences"]
