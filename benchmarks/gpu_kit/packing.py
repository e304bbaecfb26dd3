"""Writes a folder that runs the GPU's benchmarks with no compiler and no network. It needs an adapter, of any kind."""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import niello
from niello.runtime import devices
from niello.runtime.devices.gpu.target import GpuTarget

from . import candidates
from .candidates import TrialDevice
from .problems import ROWS

MOST_BYTES = 40 << 20
_PACKAGE, _ROOT = Path(__file__).parent, Path(__file__).parents[2]
_README = """# Niello's GPU kit

    python run.py

It needs Python {python}, PyTorch for this machine's GPU, and a Vulkan or Metal driver. It installs nothing and uses no
network. It checks each problem against PyTorch, tunes its kernels, and writes `results.md` and `perfdb.txt` here.

`NIELLO_GPU` chooses Niello's adapter by a part of its name; the table names both programs' cards.
`python run.py --help` lists the rows. Where Niello is installed, `niello perfdb import perfdb.txt` takes over the
configs that won.
"""


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks gpu-kit", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty one")
    parser.add_argument("--python-version", default=".".join(platform.python_version_tuple()[:2]), metavar="X.Y")
    parser.add_argument("--platform", help="as pip names it, such as macosx_14_0_arm64; by default this machine's")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument("--small", action="store_true", help="only the sizes that suit a software adapter")
    options = parser.parse_args(arguments)
    if options.folder.exists() and (not options.folder.is_dir() or any(options.folder.iterdir())):
        parser.error(f"{options.folder} exists, and is not an empty folder")
    try:
        features = devices.create("gpu").target.features
    except niello.DeviceError as error:
        sys.exit(f"making the kit runs its sparse problems once, on any adapter, but {error}")
    # The limits are those of any GPU that PyTorch supports.
    target = GpuTarget("the GPU kit", features, 256, 32 << 10, 16, 128 << 20, 0, False)
    with tempfile.TemporaryDirectory() as scratch:
        kit = Path(scratch, "kit")
        shutil.copytree(_PACKAGE, kit / "gpu_kit", ignore=shutil.ignore_patterns("__pycache__", "packing.py"))
        (kit / "gpu_kit" / "start.py").rename(kit / "run.py")
        _fetch_wheels(kit / "wheels", options.python_version, options.platform)
        _build_wheel(kit / "wheels", Path(scratch, "source"))
        _add_kernels(kit / "kernels.zip", Path(scratch, "cache"), target, options.rows, options.small)
        manifest = {"python": options.python_version, "rows": options.rows, "is_small": options.small}
        (kit / "kit.json").write_text(json.dumps(manifest | {"target": dataclasses.asdict(target)}, indent=1))
        (kit / "README.md").write_text(_README.format(python=options.python_version))
        if (size := sum(path.stat().st_size for path in kit.rglob("*"))) > MOST_BYTES:
            sys.exit(f"the kit would take {size / 2**20:.1f} MiB, and may take {MOST_BYTES >> 20}")
        shutil.copytree(kit, options.folder, dirs_exist_ok=True)
    print(f"{options.folder} takes {size / 2**20:.1f} MiB. Copy it to a machine with a GPU, and run: python run.py")


def _fetch_wheels(folder: Path, python: str, system: str | None) -> None:
    """Of the versions that are installed here."""
    wanted = [f"{name}=={importlib.metadata.version(name)}" for name in ("numpy", "ml_dtypes", "wgpu")]
    wanted += ["rubicon-objc"] * (system or "").startswith("macosx")  # pip reads the markers for this machine.
    choice = ["--only-binary=:all:", "--python-version", python, *(["--platform", system] if system else [])]
    if subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", folder, *choice, *wanted]).returncode:
        sys.exit("pip could not fetch the kit's wheels")


def _build_wheel(folder: Path, source: Path) -> None:
    shutil.copytree(_ROOT / "src" / "niello", source / "src" / "niello", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(_ROOT / name, source)
    build = "import sys; from setuptools import build_meta; build_meta.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", build, folder], cwd=source, check=True, stdout=subprocess.DEVNULL)


def _add_kernels(archive: Path, cache: Path, target: GpuTarget, rows: Sequence[str], is_small: bool) -> None:
    """They travel as a cache of kernels. The passes are plain Python, and run where the weights are made."""
    os.environ["NIELLO_CACHE_DIR"], device = str(cache), TrialDevice(target)
    for name in rows:
        print(f"compiling {name}", flush=True)
        row = ROWS[name]
        for numbers, most in [(row.small, 1)] + [(row.packed or row.full, candidates.MOST)] * (not is_small):
            problem, device.seconds = row.make(*numbers), Counter()
            if not problem.model:
                if numbers != row.small:
                    problem.run("cpu")  # This transposes the graph, which would take a software adapter minutes.
                problem.run()
                problem.run()  # It finds the graph on the GPU.
            for signature in problem.model.signatures if problem.model else [key[0] for key in device.seconds]:
                candidates.candidates(signature, target, most)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for path in sorted((cache / "kernels").iterdir()):
            file.write(path, path.name)
