"""The cells of an xlsx workbook, as the text that a spreadsheet shows."""

from __future__ import annotations

import io
import re
import zipfile
import zlib

import fastexcel
import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, listing, note
from hierisk.io.source import Source

# RuntimeError stands for encryption or an unknown compression, and OSError for a wild offset.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    fastexcel.FastExcelError,
)
_ERROR_CELL = re.compile(rb'(<c\b[^>]*\st=)"e"')
_UNCOMPUTED_CELL = re.compile(
    rb'<c\b(?![^>]*\st="str")(\s+r="\w+")?[^>]*>\s*'
    rb"<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>"
)
_UNCOMPUTED = "#NOT COMPUTED!"


def first_sheet(source: Source) -> pl.DataFrame:
    """The first sheet that holds anything, with a row for each of its rows."""
    name = source.name
    try:
        reader = fastexcel.read_excel(_with_errors_as_text(source))
        sheets = ((title, _cells(reader, title)) for title in reader.sheet_names)
        title, cells = next((sheet for sheet in sheets if not sheet[1].is_empty()), ("", None))
    except HieriskError:
        raise
    except _DAMAGE:
        raise HieriskError(
            f"{name} is a truncated xlsx workbook, a damaged one, "
            "or another zip archive, which is not read"
        ) from None
    if cells is None:
        raise HieriskError(f"{name} is empty")
    for row in cells.select(pl.any_horizontal(pl.all() == _UNCOMPUTED)).to_series().arg_true():
        raise HieriskError(
            f"{name}, row {row + 1}: a formula has no value; open the workbook in a spreadsheet "
            "program and save it again"
        )
    if others := [other for other in reader.sheet_names if other != title]:
        note(f"{name}: read the sheet {title!r}, and not {listing(others)}")
    return cells


def _with_errors_as_text(source: Source) -> bytes:
    """fastexcel gives an empty cell for #N/A and for a formula that was never computed.

    It lists the former only through PyArrow, and stops before a part's checksum.
    """
    copy, uncomputed = io.BytesIO(), rb'<c\1 t="str"><v>%b</v></c>' % _UNCOMPUTED.encode()
    with zipfile.ZipFile(source.path) as archive, zipfile.ZipFile(copy, "w") as mended:
        limits.FILE_BYTES.check(sum(part.file_size for part in archive.infolist()), source.name)
        for name in dict.fromkeys(archive.namelist()):
            part = archive.read(name)
            if b't="e"' in part:
                part = _ERROR_CELL.sub(rb'\1"str"', part)
            mended.writestr(name, _UNCOMPUTED_CELL.sub(uncomputed, part) if b"<f" in part else part)
    return copy.getvalue()


def _cells(reader: fastexcel.ExcelReader, title: str) -> pl.DataFrame:
    text = reader.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars()
    exact = reader.load_sheet(title, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = enumerate(zip(text, exact, strict=True))
    return pl.DataFrame({str(at): _unrounded(*both).fill_null("") for at, both in columns})


def _unrounded(text: pl.Series, exact: pl.Series) -> pl.Series:
    """Restore the digits that fastexcel drops when it writes a number as text."""
    rounded = (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
    return exact.cast(pl.String).zip_with(rounded, text)
