"""Formats that are known, and that hold no table of scores, labels or features."""

from __future__ import annotations

import re
from itertools import islice

from hierisk.errors import HieriskError
from hierisk.io.source import Source

_LINES, _CHARACTERS = 12, 400
_AS_CSV = "save it as CSV"

# The name of each, what its first lines show, and what to do.
_FORMATS = (
    ("a Git LFS pointer", r"version https://git-lfs", "fetch the file itself with git lfs pull"),
    ("PDF", r"%PDF-", _AS_CSV),
    ("HTML", r"(?i)<(!doctype html|html[\s>]|table[\s>])", "save the file, not the page about it"),
    ("XML", r"<\?xml\s|<[\w:]+( [^>\n]*)?>[\s\S]*</\w", _AS_CSV),
    ("a Matrix Market file", r"(?i)%%MatrixMarket", "read it with scipy.io.mmread"),
    ("an OBO ontology", r"format-version: |\[Term\]\n", "it belongs in the place of the hierarchy"),
    ("FASTA", r">\S.*\n[A-Za-z*-]+\r?$", "it holds only sequences"),
    ("GFF", r"##gff-version", "give a table of ids and labels"),
    ("GPI", r"!gpi-version", "give the GPAD file that goes with it"),
    ("GAF or GPAD annotations", r"!(gaf|gpad?)-version", "it can serve as the truth"),
    ("ARFF", r"(?i)(%.*\n)*@relation\s", "it can serve as a data set or as the truth"),
    ("a Markdown table", r".*\|.*\n\|? *:?-{3,}:? *\|", _AS_CSV),
    (
        "Vowpal Wabbit's input",
        r"[-\d.,:]+( [\d.]+)?( '?\w+)? ?\|\w* \S+:[\d.]+",
        "save it as libsvm",
    ),
    ("SQL", r"(?i)(--.*\n)*(create table|insert into|drop table) ", "export the table as CSV"),
    ("a Python literal", r"\[*(\{'|\[?\(+'|\['|array\(\[|tensor\(\[)", "save it with json.dump"),
    ("libsvm", r"[-+\d,]+( \d+:[-+.\de]+){2}", "it can serve as a data set or as the truth"),
)


def refuse_by_name(source: Source, wanted: str) -> None:
    """For a file that is about to be read as a table, the other formats being ruled out."""
    if source.kind != "text":
        return
    lines = islice(filter(str.strip, source.lines()), _LINES)
    start = "\n".join(line[:_CHARACTERS] for line in lines).lstrip()
    for name, pattern, advice in _FORMATS:
        if re.match(pattern, start, re.MULTILINE):
            raise HieriskError(f"{source.name} is {name}, which is not read as {wanted}; {advice}")
