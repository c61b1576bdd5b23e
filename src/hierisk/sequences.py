"""Rules and posteriors for `decode_sequences`."""

from hierisk.posterior.sequence.kinds import Chain, Joint
from hierisk.spaces.sequence.arithmetic import checksum, count, isbn, luhn, parity
from hierisk.spaces.sequence.automaton import Automaton
from hierisk.spaces.sequence.explicit import Linear, OneOf
from hierisk.spaces.sequence.grammar import Grammar
from hierisk.spaces.sequence.regex import regex
from hierisk.spaces.sequence.tags import bilou, bio, bioes, transitions

__all__ = [
    "Automaton",
    "Chain",
    "Grammar",
    "Joint",
    "Linear",
    "OneOf",
    "bilou",
    "bio",
    "bioes",
    "checksum",
    "count",
    "isbn",
    "luhn",
    "parity",
    "regex",
    "transitions",
]
