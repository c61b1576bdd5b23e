"""An xlsx workbook as tab-separated text."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import fastexcel
import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, listing

# RuntimeError stands for encryption or an unknown compression, and OSError for a wild offset.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    UnicodeError,
    fastexcel.FastExcelError,
)


def write_first_sheet(workbook: Path, target: Path, name: str, note: Callable[[str], None]) -> None:
    """Write the first sheet that holds anything, with a line for each of its rows."""
    try:
        with zipfile.ZipFile(workbook) as archive:
            limits.FILE_BYTES.check(sum(part.file_size for part in archive.infolist()), name)
            # fastexcel stops before a part's checksum, and so can read damaged cells as whole.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        reader = fastexcel.read_excel(workbook.read_bytes())
        sheets = ((title, _cells(reader, title)) for title in reader.sheet_names)
        title, cells = next((sheet for sheet in sheets if not sheet[1].is_empty()), ("", None))
    except _DAMAGE:
        raise HieriskError(
            f"{name} is a truncated xlsx workbook, a damaged one, "
            "or a zip archive that must be unpacked first"
        ) from None
    if cells is None:
        raise HieriskError(f"{name} is empty")
    if others := [other for other in reader.sheet_names if other != title]:
        note(f"{name}: read the sheet {title!r}, and not {listing(others)}")
    cells.write_csv(target, separator="\t", include_header=False)


def _cells(reader: fastexcel.ExcelReader, title: str) -> pl.DataFrame:
    text = reader.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars()
    exact = reader.load_sheet(title, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return pl.DataFrame([_unrounded(*columns) for columns in zip(text, exact, strict=True)])


def _unrounded(text: pl.Series, exact: pl.Series) -> pl.Series:
    """Restore the digits that fastexcel drops when it writes a number as text."""
    rounded = (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
    return exact.cast(pl.String).zip_with(rounded, text)
