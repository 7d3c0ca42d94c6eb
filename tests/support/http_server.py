"""What the tests' stand-ins for HTTP services share."""

import threading
from http.server import ThreadingHTTPServer
from socketserver import BaseServer

from fabric_jobs.local.ports import LOOPBACK


class ServingInThread(BaseServer):
    """It serves for the length of a `with` block."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class HttpServer(ServingInThread, ThreadingHTTPServer):
    """On a free port of loopback."""

    def __init__(self, handler):
        super().__init__((LOOPBACK, 0), handler)
        self.host = f"{LOOPBACK}:{self.server_port}"
        self.url = f"http://{self.host}"
