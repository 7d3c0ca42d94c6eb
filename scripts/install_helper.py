"""Install what a pod's helpers need into a folder, and nothing else: `install_helper.py WHEEL FOLDER`."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

AWS_SERVICES = ("s3", "sts")


def install(wheel: str, folder: str) -> None:
    extras = tomllib.loads(Path("pyproject.toml").read_text())["project"]["optional-dependencies"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--target", folder]
    subprocess.run([*pip, *extras["helper"]], check=True)
    subprocess.run([*pip, "--no-deps", "--upgrade", wheel], check=True)
    for service in Path(folder, "botocore/data").iterdir():
        if service.is_dir() and service.name not in AWS_SERVICES:
            shutil.rmtree(service)


if __name__ == "__main__":
    install(*sys.argv[1:])
