"""What `pods/exec` starts. It hands its input and output to the launcher, and waits for the visit's end."""

import os
import socket
import sys

from fabric_jobs.executor.process.frames import KNOCK


def main(door: str, busybox: str) -> None:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(door)
    socket.send_fds(connection, [KNOCK.pack(0)], [0, 1])
    os.dup2(connection.fileno(), 0)
    # A shell waits in far less of the job's memory than a Python. Not `cat`, whose sendfile would keep the
    # output's pipe locked against the launcher.
    os.execv(busybox, ["sh", "-c", "read -r _"])


if __name__ == "__main__":
    main(*sys.argv[1:])
