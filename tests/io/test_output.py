import errno
import gzip
import os
import stat

import pytest

from hierisk import HieriskError
from hierisk.io.output import open_output


def write(path, *, then=None):
    with open_output(path) as stream:
        stream.write(b"new")
        if then is not None:
            raise then


def test_a_file_appears_only_at_the_end(tmp_path):
    path = tmp_path / "out.csv"
    with open_output(path) as stream:
        stream.write(b"new")
        stream.flush()
        assert not path.exists()
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
@pytest.mark.parametrize("failure", [HieriskError, KeyboardInterrupt, SystemExit])
def test_a_failure_leaves_the_old_file(tmp_path, name, failure):
    path = tmp_path / name
    path.write_bytes(b"old")
    with pytest.raises(failure):
        write(path, then=failure())
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(HieriskError, match=r"out\.csv: No space left"):
        write(tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


def test_standard_output_gets_all_or_nothing(capsysbinary):
    with pytest.raises(HieriskError):
        write(None, then=HieriskError())
    assert capsysbinary.readouterr().out == b""
    write(None)
    assert capsysbinary.readouterr().out == b"new"


def test_gzip_by_ending(tmp_path):
    write(tmp_path / "out.GZ")
    assert gzip.decompress((tmp_path / "out.GZ").read_bytes()) == b"new"


def test_a_link_and_the_permissions_survive(tmp_path):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write(link)
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@pytest.mark.parametrize(("name", "cause"), [("no/out.csv", "does not exist"), ("", "directory")])
def test_an_impossible_path_is_named(tmp_path, name, cause):
    with pytest.raises(HieriskError, match=cause):
        write(tmp_path / name)
