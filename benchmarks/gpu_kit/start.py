"""Runs the GPU kit: `python run.py [ROW ...]`. It unpacks its wheels and kernels in a temporary folder."""

import importlib.util
import json
import os
import platform
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def unpack(folder: Path, manifest: dict) -> None:
    """A wheel for another Python is left out, and its package must then be installed."""
    is_same_python = manifest["python"] == ".".join(platform.python_version_tuple()[:2])
    for wheel in sorted((HERE / "wheels").glob("*.whl")):
        if is_same_python or "-py3-" in wheel.name:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder / "packages")
    with zipfile.ZipFile(HERE / "kernels.zip") as archive:
        archive.extractall(folder / "cache" / "kernels")
    sys.path.insert(0, str(folder / "packages"))
    os.environ["NIELLO_CACHE_DIR"] = str(folder / "cache")
    if not importlib.util.find_spec("torch"):
        sys.exit("the kit needs PyTorch, built for this machine's GPU")
    if missing := [name for name in ("numpy", "ml_dtypes", "cffi", "wgpu") if not importlib.util.find_spec(name)]:
        sys.exit(f"the kit's wheels are for Python {manifest['python']}; use that, or install {', '.join(missing)}")


def main() -> int:
    manifest = json.loads((HERE / "kit.json").read_text())
    with tempfile.TemporaryDirectory(prefix="niello-kit-") as folder:
        unpack(Path(folder), manifest)
        from gpu_kit import race

        from niello import NielloError
        from niello.runtime.devices.gpu.target import GpuTarget

        target = GpuTarget(**manifest["target"] | {"features": tuple(manifest["target"]["features"])})
        try:
            return race.main(target, sys.argv[1:], manifest["rows"], HERE, manifest["is_small"])
        except NielloError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
