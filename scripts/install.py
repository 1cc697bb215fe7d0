"""Create a virtual environment and install the project into it, with a torch that suits it.

On Linux the default torch is a CUDA build of several GB. Without a GPU, try a CPU wheel that pip
already knows of, then PyTorch's own CPU index, and only then the default.
"""

import os
import shutil
import subprocess
import sys
import urllib.request
import venv
from pathlib import Path

# The torch behind our records, which has no build for Python 3.15 or later.
TORCH = "torch==2.13.0" if sys.version_info < (3, 15) else "torch"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def reachable(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


def main(folder: str = ".venv") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("ntn-core needs Python 3.11 or newer: make PYTHON=python3.11 ...")
    python = Path(folder) / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.with_name("pip" + python.suffix).exists():
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")

    def pip(*arguments: str, silent: bool = False) -> bool:
        command = [str(python), "-m", "pip", "install", "--quiet", *arguments]
        return subprocess.run(command, capture_output=silent).returncode == 0

    print(f"Installing into {folder}; this takes a few minutes, once.", flush=True)
    if sys.platform == "linux" and not shutil.which("nvidia-smi"):
        local = "==" in TORCH and pip("--no-index", "--no-deps", f"{TORCH}+cpu", silent=True)
        if not local and reachable(f"{CPU_INDEX}/torch/"):
            pip("--no-deps", "--index-url", CPU_INDEX, TORCH)
    if not pip(TORCH, "--editable", f"{Path(__file__).resolve().parents[1]}[dev]"):
        sys.exit("The installation failed; pip's message is above.")
    Path(folder, "installed").touch()  # For make.


if __name__ == "__main__":
    main(*sys.argv[1:])
