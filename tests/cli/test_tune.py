"""`niello tune` on the jobs that are no graph of tensors."""

import subprocess
import sys

from language_models import tiny, write_gguf

import niello


def tune(folder, *arguments, monkeypatch):
    shared, own = niello.settings.cache_dir() / "kernels", folder / "cache"
    shared.mkdir(parents=True, exist_ok=True)
    if not own.exists():
        own.mkdir()
        (own / "kernels").symlink_to(shared)
    with monkeypatch.context() as patch:
        patch.setenv("NIELLO_CACHE_DIR", str(own))
        command = [sys.executable, "-m", "niello", "tune", *map(str, arguments), "--seconds", "1"]
        return subprocess.run(command, capture_output=True, text=True)


def test_an_algorithm_with_a_file(tmp_path, monkeypatch):
    (file := tmp_path / "edges.txt").write_text("".join(f"{k} {k * k % 101}\n" for k in range(300)))
    done = tune(tmp_path, "pagerank", file, monkeypatch=monkeypatch)
    assert done.returncode == 0 and " tried; before " in done.stdout, done.stderr
    assert "needs a graph" in tune(tmp_path, "pagerank", monkeypatch=monkeypatch).stderr
    assert "follows one of bfs" in tune(tmp_path, "rank", file, monkeypatch=monkeypatch).stderr


def test_a_language_model(tmp_path, monkeypatch):
    done = tune(tmp_path, write_gguf(tiny(), tmp_path / "tiny.gguf", ["Q4_0"]), monkeypatch=monkeypatch)
    assert done.returncode == 0 and "narrow_matmul" in done.stdout, done.stderr
    assert (tmp_path / "cache" / "perf.db").exists()
