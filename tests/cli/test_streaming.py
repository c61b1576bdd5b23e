import json
import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest

import hierisk as hr
from hierisk.cli import inputs, predict
from hierisk.io import delimited, records, source
from hierisk.io.scores import long

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")
ROWS = 60
CODES = ["1", "2", "2.5"]


@pytest.fixture
def small_blocks(monkeypatch):
    def shrink():
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 100)
        monkeypatch.setattr(source, "LINE_BLOCK_BYTES", 100)
        monkeypatch.setattr(records, "PARQUET_CELLS", 21)
        monkeypatch.setattr(long, "BATCH_ENTRIES", 10)
        monkeypatch.setattr(inputs, "_LARGE_BYTES", 0)

    return shrink


@pytest.fixture
def model(run):
    rows = [f"{n % 2},{CODES[n % 3]},a{n % 2}|b{n % 3}\n" for n in range(24)]
    Path("train.csv").write_text("size,code,label\n" + "".join(rows))
    assert run("fit", "train.csv", "-o", "m", "--categorical", "code").status == 0


def write_features(form, last_size=1):
    """The first rows alone would show no size, and codes that are whole numbers."""
    rows = [(None, 1)] * 20 + [(n % 2, 1 + n % 3 // 2) for n in range(ROWS - 21)]
    rows.append((last_size, 2.5))
    names, path = ("size", "code"), Path("new")
    header = "@relation r\n@attribute size numeric\n@attribute code string\n@data\n"
    cells = [("?" if size is None else size, code) for size, code in rows]
    if form == "parquet":
        pl.DataFrame([(s, str(c)) for s, c in rows], names, orient="row").write_parquet(path)
    elif form == "jsonl":
        records = ({k: v for k, v in zip(names, row, strict=True) if v is not None} for row in rows)
        path.write_text("\n".join(map(json.dumps, records)))
    elif form == "sparse":
        # Only the last row shows that the indexes start from 1.
        lines = [f"{{1 {size}}}\n" for size, _ in cells[:-1]]
        path.write_text(header + "".join(lines) + f"{{1 {last_size}, 2 2.5}}\n")
    else:
        lines = [f"{size},{code}\n" for size, code in cells]
        path.write_text((header if form == "arff" else "size,code\n") + "".join(lines))


def test_predictions_do_not_depend_on_the_batches(run, model, small_blocks, subtests):
    forms, whole = ["csv", "parquet", "jsonl", "arff", "sparse"], {}
    for form in forms:
        write_features(form)
        whole[form] = run("predict", "m", "new").out
    small_blocks()
    for form in forms:
        with subtests.test(form):
            write_features(form)
            model, spelling = hr.load_model("m"), inputs.DataFileOptions()
            with predict._open_rows("new", model, None, [], spelling) as batches:
                assert max(len(batch.ids) for batch in batches()) < ROWS / 2
            parts = run("predict", "m", "new", "--probabilities", "p.csv")
            assert parts.status == 0, parts.err
            found, expected = pl.read_csv(parts.out.encode()), pl.read_csv(whole[form].encode())
            assert found["id"].to_list() == list(range(1, ROWS + 1))
            assert found["labels"].equals(expected["labels"])
            assert found["labels"].n_unique() > 1
            assert found["risk"].to_list() == pytest.approx(expected["risk"].to_list())
            assert pl.read_csv("p.csv").height == ROWS


def test_a_late_fault_names_its_line_and_leaves_no_output(run, model, small_blocks):
    small_blocks()
    for form, line in {"csv": ROWS + 1, "jsonl": ROWS, "arff": ROWS + 4}.items():
        write_features(form, last_size="big")
        result = run("predict", "m", "new", "-o", "out.csv")
        assert f"new, line {line}: " in result.err
        assert not Path("out.csv").exists()


@pytest.fixture
def files(tmp_path):
    """Long scores in no order, with their hierarchy and their truth."""
    rng = random.Random(0)
    rows = [f"r{n},{node},{rng.random():.3f}\n" for n in range(ROWS) for node in "abc"]
    rng.shuffle(rows)
    (tmp_path / "s.csv").write_text("id,label,score\n" + "".join(rows) + rows[0])
    (tmp_path / "h.csv").write_text("parent,child\na,b\na,c\n")
    truth = [f"r{n},{rng.choice('abc')}\n" for n in range(ROWS)]
    (tmp_path / "t.csv").write_text("id,label\n" + "".join(truth))
    (tmp_path / "scratch").mkdir()
    return tmp_path


@pytest.mark.parametrize("command", ["decode", "evaluate --truth t.csv"])
def test_shuffled_scores_give_the_same_in_any_batches(run, files, small_blocks, command):
    arguments = *command.split(), "s.csv", "--hierarchy", "h.csv"
    whole = run(*arguments)
    small_blocks()
    assert whole.status == 0, whole.err
    assert run(*arguments) == whole


def start(folder, second_batch, *, before="", **streams):
    """Decode in small batches, and run a statement when the second has been reached."""
    script = f"""
import os, resource, signal, hierisk, hierisk.cli
from hierisk.io.scores import long
long.BATCH_ENTRIES, decode, calls = 10, hierisk.Decoder.decode, []
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupted(*arguments, **settings):
    calls.append(None)
    if len(calls) == 2:
        {second_batch}
    return decode(*arguments, **settings)
hierisk.Decoder.decode = interrupted
{before}
hierisk.cli.main()
"""
    command = [sys.executable, "-c", script, "decode", "-", "--hierarchy", "h.csv", "-o", "out.csv"]
    environment = os.environ | {"TMPDIR": str(folder / "scratch"), "TERM": "xterm"}
    with (folder / "s.csv").open() as scores:
        return subprocess.Popen(command, cwd=folder, env=environment, stdin=scores, **streams)


FULL_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"


@posix
@pytest.mark.parametrize(
    ("before", "second_batch", "status", "message"),
    [
        ("", "signal.raise_signal(signal.SIGINT)", 130, ""),
        ("", "signal.raise_signal(signal.SIGTERM)", 143, ""),
        ("", FULL_DISK.format(200), 1, "cannot write out.csv: File too large"),
        (FULL_DISK.format(2700), "pass", 1, "cannot write a temporary file"),
    ],
)
def test_a_stopped_run_leaves_everything_as_it_was(files, before, second_batch, status, message):
    (files / "out.csv").write_text("earlier")
    present = set(files.rglob("*"))
    process = start(files, second_batch, before=before, stderr=subprocess.PIPE, text=True)
    _, said = process.communicate()
    assert process.returncode == status, said
    assert message in said
    assert "Traceback" not in said
    assert "Decoding" not in said
    assert set(files.rglob("*")) == present
    assert (files / "out.csv").read_text() == "earlier"


@posix
def test_a_terminal_gets_a_bar_below_the_notes_and_its_cursor_back(files):
    screen, device = os.openpty()
    stop = "hierisk.cli.terminal.note('halfway'); signal.raise_signal(signal.SIGINT)"
    process = start(files, stop, stderr=device)
    os.close(device)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):
        while chunk := reader.read(4096):
            shown += chunk
    assert process.wait() == 130
    above, below = shown.split(b"halfway\r\n")
    assert b"Decoding" in above
    assert b"Decoding" in below
    assert b"Decoding" not in above.rpartition(b"\x1b[2K")[2]
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
