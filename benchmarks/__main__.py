"""Runs the benchmarks, each in a process of its own: `python -m benchmarks [NAME ...] [--device gpu]`.

`python -m benchmarks gpu-kit FOLDER` writes the GPU's to a folder that runs them on another machine.
"""

import argparse
import subprocess
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["gpu-kit"]:
        from benchmarks.gpu_kit import packing

        packing.main(sys.argv[2:])
        return
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    runnable = [module.stem for module in modules if "\ndef main(" in module.read_text()]
    runnable = [name for name in runnable if (name == "gpu") == (options.device == "gpu")]
    chosen = options.names or runnable
    if unknown := set(chosen) - set(runnable):
        sys.exit(f"there is no benchmark {unknown.pop()!r} for the {options.device}; there are {', '.join(runnable)}")
    for name in chosen:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True)


main()
