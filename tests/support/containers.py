"""Servers from their images, through testcontainers, wherever this machine has a Docker engine.

FABRIC_TEST_CONTAINERS=always fails without an engine, and =never keeps to the installed programs.
"""

import os
import socket
import tempfile
from contextlib import closing
from functools import cache

from docker.errors import DockerException


def are_in_use():
    choice = os.environ.get("FABRIC_TEST_CONTAINERS") or "auto"
    assert choice in ("auto", "always", "never"), f"FABRIC_TEST_CONTAINERS is {choice}: use always or never"
    return choice == "always" or (choice == "auto" and has_own_engine())


@cache
def has_own_engine():
    """One that is remote, in a virtual machine or rootless shares neither our loopback nor our files."""
    from testcontainers.core.docker_client import DockerClient

    try:
        with closing(DockerClient(timeout=10).client) as engine:
            info = engine.info()
    except (DockerException, OSError):
        return False
    is_apart = {"name=rootless", "name=userns"}.intersection(info.get("SecurityOptions") or ())
    return info["Name"] == socket.gethostname() and not is_apart


class Container:
    """A server's command in its image, with this machine's loopback and temporary files."""

    def __init__(self, server):
        from testcontainers.core.config import testcontainers_config
        from testcontainers.core.container import DockerContainer

        # Its reaper takes orders for the engine on a port of every address.
        testcontainers_config.ryuk_disabled = True
        self._log_file = server.log_file
        # A server's certificates may lie outside its folder.
        shared = {tempfile.gettempdir(), str(server.folder)}
        self._container = DockerContainer(
            server.image,
            command=server.command[1:],
            env=server.env,
            volumes=[(folder, folder, "rw") for folder in sorted(shared)],
            entrypoint=server.entrypoint or server.command[0],
            network_mode="host",
            user=f"{os.getuid()}:{os.getgid()}",
            working_dir=str(server.folder),
        ).start()
        self.pid = self._state()["Pid"]

    def _state(self):
        self._container.reload()
        return self._container.get_wrapped_container().attrs["State"]

    def alive(self):
        return self._state()["Running"]

    def signal(self, number):
        if self.alive():
            self._container.get_wrapped_container().kill(int(number))

    def unsaved_output(self):
        return self._container.get_wrapped_container().logs()

    def discard(self):
        with self._log_file.open("ab") as log:
            log.write(self.unsaved_output())
        self._container.stop()
