"""A stand-in for a Docker engine's API, on a socket of its own. A container is the installed program."""

import json
import os
import re
import socket
import struct
import subprocess
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qs, urlsplit

from tests.support.http_server import ServingInThread
from tests.support.processes import program


class Engine(ServingInThread, ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, folder, **info):
        # A socket's path may have only 107 bytes.
        self._folder, self._held = folder, os.open(folder, os.O_RDONLY)
        path = f"/proc/self/fd/{self._held}/engine"
        super().__init__(path, _Handler)
        self.url = f"unix://{path}"
        self.info = {"Name": socket.gethostname(), "SecurityOptions": ["name=seccomp,profile=builtin"]} | info
        self.created, self.processes = [], {}

    def __exit__(self, *_):
        super().__exit__()
        os.close(self._held)
        for name in list(self.processes):
            self._remove(name)

    def answer(self, method, path, query, body):
        match method, *path:
            case "GET", "version":
                return {"ApiVersion": "1.44"}
            case "GET", "info":
                return self.info
            case "GET", "images", *_:
                return {"Id": "sha256:0"}
            case "POST", "containers", "create":
                self.created.append(json.loads(body))
                return {"Id": str(len(self.created) - 1)}
            case "POST", "containers", name, "start":
                self._start(name, self.created[int(name)])
            case "GET", "containers", name, "json":
                process = self.processes.get(name)
                state = {"Running": bool(process and process.poll() is None), "Pid": process and process.pid}
                return {"Id": name, "State": state, "Config": {"Tty": False}}
            case "POST", "containers", name, "kill":
                self.processes[name].send_signal(int(query["signal"][0]))
            case "GET", "containers", name, "logs":
                printed = (self._folder / name).read_bytes()
                return struct.pack(">BxxxL", 1, len(printed)) + printed
            case "DELETE", "containers", name:
                self._remove(name)
        return b""

    def _start(self, name, config):
        with (self._folder / name).open("wb") as log:
            command = [program(config["Entrypoint"][0]), *config["Cmd"]]
            self.processes[name] = subprocess.Popen(command, cwd=config["WorkingDir"], stdout=log, stderr=log)

    def _remove(self, name):
        with self.processes.pop(name) as process:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = re.sub(r"^/(v[\d.]+/)?", "", url.path).split("/")
        answer = self.server.answer(self.command, path, parse_qs(url.query), body)
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
