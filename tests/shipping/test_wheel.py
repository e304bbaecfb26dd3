"""What an installed Niello has, and what importing it costs."""

import shutil
import zipfile
from pathlib import Path

from processes import python, run_script

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_file_of_the_package(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "src/niello", tmp_path / "src/niello", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {str(path.relative_to(tmp_path / "src")) for path in tmp_path.glob("src/**/*") if path.is_file()}
    monkeypatch.chdir(tmp_path)
    process = python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')")
    assert process.returncode == 0, process.stderr
    (wheel,) = tmp_path.glob("dist/*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_importing_it_loads_no_library():
    script = """
        import sys

        before = set(sys.modules)
        import niello
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
        assert all(name in dir(niello) and getattr(niello, name) for name in niello.__all__)
    """
    assert run_script(script) == "niello"
