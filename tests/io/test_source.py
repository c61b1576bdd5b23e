import contextlib
import gzip
import io
import subprocess
import sys

import pytest
import xlsxwriter

import hierisk as hr
from hierisk.errors import HieriskError, HieriskWarning
from hierisk.io.columns import TableOptions
from hierisk.io.documents import json_values
from hierisk.io.source import InputFile, open_source
from hierisk.io.tables import open_table

TEXT = "id,café\n01,€5\n"


def rows_of(source):
    return open_table(source, TableOptions(), lambda _: 0).read()


def workbook(*sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_way_of_saving_gives_the_same_text(saved, notes, pack, ending, encoding):
    path = saved(pack(TEXT.replace("\n", ending).encode(encoding)))
    with open_source(path) as source:
        assert source.text() == TEXT
        assert list(source.lines()) == ["id,café", "01,€5"]
        assert source.path.read_bytes().replace(b"\r\n", b"\n") == TEXT.encode()
    assert ["assumed Windows-1252" in note for note in notes] == [True] * (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a,b\n" * 600_000 + "café\n",
        "BMI,é\n",
        "ID3,é\n",
        "a\né\nb\nc\n",
        "id,label\n1,é",
        "1,0.25,0.5\n" * 500 + "é",
    ],
    ids=["late", "like an image", "like a song", "short lines", "last byte", "digits"],
)
def test_the_only_accent_is_read_wherever_it_stands(saved, notes, text, encoding):
    with open_source(saved(text.encode(encoding))) as source:
        assert source.text() == text
    assert len(notes) == (encoding == "cp1252")


def test_a_late_change_of_encoding_is_refused_at_its_line(saved):
    path = saved("é\n".encode() + b"a,b\n" * 600_000 + "é\n".encode("cp1252"))
    with pytest.raises(HieriskError, match="UTF-8 up to here") as caught, open_source(path):
        pass
    assert (caught.value.place.number, caught.value.option.name) == (600_002, "encoding")


@pytest.mark.parametrize(
    "encoding", ["cp1251", "shift_jis", "iso2022_jp", "utf-8", "utf-32", "utf-16-be"]
)
def test_a_named_encoding_reaches_every_file(saved, tmp_path, encoding):
    (tree := tmp_path / "tree").write_text("parent,child\n" + "зверь,кот", encoding)
    data = saved("вес,label\n4,кот\n".encode(encoding))
    assert hr.read_hierarchy(tree, encoding=encoding).nodes == ("зверь", "кот")
    found = hr.read_dataset(data, hierarchy=tree, encoding=encoding)
    assert (found.X.tolist(), found.y.tolist()) == ([[4]], [[True, True]])


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("a,b\n".encode("utf-16-be"), "utf-16-be"),
        (b"\xef\xbb\xbfa,b\n", "utf-8"),
        ("a,b\n".encode("utf-16"), "utf-16-le"),
    ],
)
def test_a_named_encoding_needs_no_mark_and_allows_one(saved, content, encoding):
    with open_source(InputFile(saved(content), encoding)) as source:
        assert source.text() == "a,b\n"


def test_a_doubtful_encoding_warns_a_caller_who_takes_no_notes(saved):
    with pytest.warns(HieriskWarning, match="assumed Windows-1252.*encoding="):
        hr.read_hierarchy(saved("a/café\n".encode("cp1252")))


@pytest.mark.parametrize("encoding", ["utf-9", "hex", "", 8])
def test_an_unknown_encoding_is_refused(saved, encoding):
    with pytest.raises(HieriskError, match="encoding must name a text encoding"):
        hr.read_hierarchy(saved(b"a/b\n"), encoding=encoding)


def test_plain_text_is_read_in_place_and_copies_are_removed(saved):
    path = saved(TEXT.encode())
    with open_source(path) as source:
        assert source.path == path
    with open_source(saved(gzip.compress(b"a"))) as source:
        assert source.path.exists()
    assert not source.path.exists()


def test_a_character_may_span_chunks(saved):
    text = "a" * (2**20 - 1) + "é\n"
    with open_source(saved(text.encode())) as source:
        assert source.text() == text


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(TEXT.encode()))))
    with open_source("-") as source:
        assert (source.name, source.text()) == ("standard input", TEXT)


def test_a_workbook_keeps_text_and_every_digit_and_reports_other_sheets(saved, notes):
    content = workbook([], [["01", "1.10", "NA"], [7, 0.123456789012, 1e-12]], [["more"]])
    with open_source(saved(content)) as source:
        assert rows_of(source).cells.rows() == [
            ("01", "1.10", "NA"),
            ("7", "0.123456789012", "1e-12"),
        ]
    assert "read the sheet 'Sheet2', and not 'Sheet1', 'Sheet3'" in notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        (gzip.compress(b"", mtime=0), "is empty"),
        (workbook([]), "is empty"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-6], "gzip data is truncated"),
        (workbook([["a"]])[:-40], "truncated xlsx"),
        (TEXT.encode("utf-16")[:-1], "truncated"),
        ("é\nb\n".encode() + "é\n".encode("cp1252"), "line 3: the text is UTF-8 up to here"),
        (b"abc\ndef\x00ghi", "line 2: this is binary"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81\xff", "this is binary"),
        (b"\x93NUMPY\x01\x00", "NumPy array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_content_is_refused(saved, content, message):
    with pytest.raises(HieriskError, match=message), open_source(saved(content)) as source:
        rows_of(source)


@pytest.mark.parametrize(("name", "message"), [("absent", "no such file"), (".", "directory")])
def test_bad_paths_are_refused(tmp_path, name, message):
    with pytest.raises(HieriskError, match=message), open_source(tmp_path / name):
        pass


def test_line_limit(saved, monkeypatch):
    monkeypatch.setenv("HIERISK_MAX_LINE_BYTES", "10")
    with open_source(saved(b"ab\n" + b"x" * 10 + b"\nc")):
        pass
    path = saved(b"ab\n" + b"x" * 11 + b"\nc")
    with pytest.raises(HieriskError, match=r"line 2 .*MAX_LINE_BYTES"), open_source(path):
        pass


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_size_limit_applies_only_to_files_read_whole(saved, monkeypatch, pack):
    monkeypatch.setenv("HIERISK_MAX_FILE_BYTES", "100")
    path = saved(pack(b"a\n" * 51))
    with open_source(path) as source:
        assert len(source.text()) == 102
    with pytest.raises(HieriskError, match="MAX_FILE_BYTES"), open_source(path, whole=True):
        pass


def test_importing_loads_no_array_library():
    code = "import sys, hierisk.io.source; sys.exit(bool({'polars', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("content", [gzip.compress(b"a,b\n", mtime=0), "a,b\n".encode("utf-16")])
def test_a_failed_copy_blames_the_temporary_folder(tmp_path, monkeypatch, content):
    (tmp_path / "input").write_bytes(content)
    absent = contextlib.nullcontext(tmp_path / "absent")
    monkeypatch.setattr("tempfile.TemporaryDirectory", lambda prefix: absent)
    with (
        pytest.raises(HieriskError, match=r"cannot write a temporary file.*TMPDIR"),
        open_source(tmp_path / "input"),
    ):
        pass


def test_json_documents_and_records_know_their_lines(saved):
    with open_source(saved(b'# made by hand\n{"a": 1.10}\n\n[1,\n2] // two\n{"b": NaN}')) as source:
        found = [(value, line.number) for value, line in json_values(source, verbatim=True)]
    assert found == [({"a": "1.10"}, 2), (["1", "2"], 4), ({"b": None}, 6)]
    with open_source(saved(b'{"a": 1}\n\n{"a": 2.5}\n')) as source:
        records = rows_of(source)
    assert (records.cells["a"].to_list(), records.place(1).number) == ([1, 2.5], 3)
