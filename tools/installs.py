"""Install the last commit as a user would, and run the README's example outside the checkout.

    python tools/installs.py python3.11 python3.15

The first Python gets a wheel, with the oldest version of every dependency that pyproject.toml allows. The others
install from a git URL, with the newest. All of it needs the package index.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]


def check(interpreter: str, folder: Path, *, oldest: bool) -> None:
    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=folder, env={**os.environ, "PLAIT_CACHE": str(folder / "cache")}, check=True)

    run(interpreter, "-m", "venv", "venv")
    python, url = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python", f"git+{ROOT.as_uri()}"
    if oldest:
        requirements = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
        run(python, *PIP, "wheel", "--no-deps", url)
        run(python, *PIP, "install", *folder.glob("*.whl"), *(each.replace(">=", "==") for each in requirements))
    else:
        run(python, *PIP, "install", url)
    example = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.M | re.S)[0]
    (folder / "example.py").write_text(example, "utf-8")
    run(python, "example.py")
    entries = set((folder / "cache").iterdir())
    run(python, "example.py")
    if len(entries) < 2 or entries != set((folder / "cache").iterdir()):
        raise SystemExit(f"error: with {interpreter}, the example's kernels did not come from the cache")
    run(python, "-m", "plait", "info")
    run(python, "-m", "plait", "layout", "(6,2):(8,2) o (4,3):(3,1)")


def main(interpreters: list[str]) -> None:
    if not interpreters:
        raise SystemExit(__doc__)
    for number, interpreter in enumerate(interpreters):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(interpreter, Path(folder), oldest=number == 0)
            except (OSError, subprocess.CalledProcessError) as error:
                raise SystemExit(f"error: with {interpreter}: {error}") from None


if __name__ == "__main__":
    main(sys.argv[1:])
