"""Runs the benchmarks, each in a process of its own: `python -m benchmarks [NAME ...]`."""

import subprocess
import sys
from pathlib import Path


def main() -> None:
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    runnable = [module.stem for module in modules if "\ndef main(" in module.read_text()]
    chosen = sys.argv[1:] or runnable
    if unknown := set(chosen) - set(runnable):
        sys.exit(f"there is no benchmark {unknown.pop()!r}; there are {', '.join(runnable)}")
    for name in chosen:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True)


main()
