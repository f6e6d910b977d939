"""geneval installed away from its checkout, as users get it."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_main_job_and_compiles_once(root, tmp_path, source):
    def run(*command):
        return subprocess.run(
            list(map(str, command)), cwd=tmp_path, capture_output=True, text=True, check=True
        )

    run(sys.executable, "-m", "venv", "env")
    pip, geneval = tmp_path / "env/bin/pip", tmp_path / "env/bin/geneval"
    target = f"git+{root.as_uri()}"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", "dist", root)
        (target,) = tmp_path.glob("dist/*.whl")
    run(pip, "install", "--only-binary", ":all:", target)

    assert "Compiling" in run(geneval, "simulate").stderr
    for method in ("reml", "gibbs"):
        done = run(geneval, "run", "simulated/config.yaml", "--set", f"method={method}")
        assert "converged" in done.stdout
        assert "Compiling" not in done.stderr
