"""npm's NATS client, with which a test follows a team's facts."""

import os
import subprocess

from fabric_jobs.local.programs import find, tools_folder

PACKAGE = "nats@2.29.3"


def install() -> None:
    folder = tools_folder() / "npm"
    if not (folder / "node_modules/nats").exists():
        print(f"Installing {PACKAGE} from npm", flush=True)
        env = os.environ | {"PATH": f"{tools_folder() / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        options = ["--silent", "--ignore-scripts", "--prefix", str(folder)]
        subprocess.run([str(find("npm")), "install", *options, PACKAGE], env=env, check=True)
