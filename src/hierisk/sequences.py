"""Rules and posteriors for `decode_sequences`."""

from hierisk.posterior.sequence.kinds import Chain, Joint
from hierisk.spaces.sequence.automaton import Automaton, Regular
from hierisk.spaces.sequence.explicit import Linear, OneOf
from hierisk.spaces.sequence.grammar import Grammar
from hierisk.spaces.sequence.regex import regex
from hierisk.spaces.sequence.rule import Rule
from hierisk.spaces.sequence.standard import (
    bilou,
    bio,
    bioes,
    checksum,
    count,
    isbn,
    luhn,
    parity,
    scheme,
    transitions,
)

__all__ = [
    "Automaton",
    "Chain",
    "Grammar",
    "Joint",
    "Linear",
    "OneOf",
    "Regular",
    "Rule",
    "bilou",
    "bio",
    "bioes",
    "checksum",
    "count",
    "isbn",
    "luhn",
    "parity",
    "regex",
    "scheme",
    "transitions",
]
