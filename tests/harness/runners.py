"""Servers that run an operator's command: SSH, and stand-ins for Docker and Kubernetes."""

import json
import socket
import struct
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import paramiko


def run(command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def in_background(target, *args):
    threading.Thread(target=target, args=args, daemon=True).start()


class _Shell(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        def answer():
            done = subprocess.run(["bash", "-c", command], capture_output=True)
            channel.sendall(done.stdout)
            channel.sendall_stderr(done.stderr)
            channel.send_exit_status(done.returncode)
            channel.shutdown_write()

        in_background(answer)
        return True


def serve_ssh():
    server, key = socket.create_server(("127.0.0.1", 0)), paramiko.ECDSAKey.generate()

    def accept():
        while transport := paramiko.Transport(server.accept()[0]):
            transport.add_server_key(key)
            transport.start_server(server=_Shell())

    in_background(accept)
    return server.getsockname()[1]


class _Api(BaseHTTPRequestHandler):
    """It holds one container or pod at a time."""

    def handle_any(self):
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, body = self.answer(
            urlsplit(self.path).path.split("/")[-1], json.loads(sent or "{}")
        )
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass

    @classmethod
    def serve(cls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), cls)
        in_background(server.serve_forever)
        return server.server_port


class Docker(_Api):
    def answer(self, action, sent):
        if action == "_ping":
            return 200, b"OK"
        if action == "create":
            Docker.done, Docker.started = run(sent["Cmd"]), threading.Event()
        if action == "start":
            Docker.started.set()
        if action == "attach":  # the client reads this from the bare socket
            self.send_response(200)
            self.end_headers()
            Docker.started.wait(60)
            self.send_response = self.send_header = lambda *_: None
            self.end_headers = lambda: None
            return 200, struct.pack(">BxxxL", 1, len(self.done.stdout)) + self.done.stdout
        if action == "wait":
            return 200, {"StatusCode": self.done.returncode}
        if self.path.endswith("images/json") or "images/json?" in self.path:
            return 200, [{"Id": "image"}]
        return 200, {"Id": "container", "Config": {"Tty": False}}


class Kubernetes(_Api):
    pod = None

    def answer(self, action, sent):
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        if action == "pods" and self.command == "POST":
            Kubernetes.done = done = run(sent["spec"]["containers"][0]["command"])
            ended = {"exitCode": done.returncode, "startedAt": now, "finishedAt": now}
            container = {"name": "base", "image": "i", "imageID": "i", "ready": False}
            container |= {"restartCount": 0, "state": {"terminated": ended}}
            Kubernetes.pod = sent | {
                "status": {"phase": "Failed", "containerStatuses": [container]}
            }
        elif action in ("pods", "events"):
            return 200, {"items": [], "metadata": {}}
        elif action == "log":
            return 200, b"".join(
                f"{now} ".encode() + line for line in self.done.stdout.splitlines(True)
            )
        return 200, self.pod
