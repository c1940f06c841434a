"""Serve an app to this machine only."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flask import Flask
from werkzeug.serving import WSGIRequestHandler, make_server

from monai_phiseg.errors import InputError

HOST = "127.0.0.1"


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, *args: Any, **kwargs: Any) -> None:
        pass


@contextmanager
def running(app: Flask, port: int = 0) -> Iterator[str]:
    """Serve in the background, and yield the page's URL. Port 0 is any free one."""
    if not 0 <= port <= 65535:
        raise InputError(f"port is {port}; use 1 to 65535, or 0 for any free one")
    try:  # Werkzeug would end the process if it could not bind the port itself.
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"port {port}: {os.strerror(error.errno or 0)}; use another, or 0 for any free one") from error
    with listener:
        server = make_server(HOST, port, app, threaded=True, request_handler=_QuietHandler, fd=listener.fileno())
    thread = threading.Thread(target=server.serve_forever, daemon=True)
    thread.start()
    try:
        yield f"http://{HOST}:{server.port}/"
    finally:
        server.shutdown()
        thread.join()


def serve(app: Flask, port: int = 0) -> None:
    """Print the page's URL, and serve until interrupted."""
    with running(app, port) as url, suppress(KeyboardInterrupt):
        print(f"open {url} (Ctrl+C stops the server)", flush=True)
        while True:
            time.sleep(3600)
