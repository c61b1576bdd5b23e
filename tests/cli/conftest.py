import signal
import sys
from types import SimpleNamespace

import pytest

from hierisk.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the program in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, terminal=False):
        monkeypatch.setattr(sys, "argv", ["hierisk", *map(str, arguments)])
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return run
