import sys

import pytest

from niello.cli import main


@pytest.fixture
def invoke(monkeypatch, capfd):
    """Runs a command line that must end with `status`, and returns its output and its errors."""

    def run(arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["niello", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        output, errors = capfd.readouterr()
        assert (exit_.value.code or 0) == status, errors
        return output, errors

    return run
