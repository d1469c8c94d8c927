"""Medplum's FHIR router, and a front for it that fails as a test tells it to."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import needs

from node.demo.peers import free_port

ROOT = Path(__file__).parents[2]


@contextmanager
def node_program(script, *arguments):
    """Runs a script of tests/interop that prints its port."""
    if not (modules := ROOT / "build/peers/node_modules").exists():
        needs.lacking("Medplum and oidc-provider, from `make peers`")
    with subprocess.Popen(
        [needs.program("node"), ROOT / "tests/interop" / script, *arguments],
        env=os.environ | {"NODE_PATH": str(modules)},
        stdout=subprocess.PIPE,
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def serving():
    return node_program("medplum_server.cjs")


def put(url, *resources):
    with httpx.Client(trust_env=False) as client:
        for each in resources:
            client.put(f"{url}/{each['resourceType']}/{each['id']}", json=each).raise_for_status()


def everything(url, kind, **parameters):
    found, page = [], str(httpx.URL(f"{url}/{kind}", params={"_offset": 0, **parameters}))
    with httpx.Client(trust_env=False) as client:
        while page:
            bundle = client.get(page).json()
            found += (each["resource"] for each in bundle.get("entry", ()))
            page = next((each["url"] for each in bundle.get("link", ())), None)
    return found


class FhirFront:
    """`script` has what it does with the next transactions: "refuse", "fail" or "lose"."""

    def __init__(self, upstream):
        self.upstream, self.port, self.script, self.delay = upstream, free_port(), [], 0
        self.url, self.transactions, self.logins = f"http://127.0.0.1:{self.port}", [], set()

    def section(self, more=""):
        return f'\n[[destinations]]\nname = "ehr"\nprotocol = "fhir"\nurl = "{self.url}"\n{more}\n'

    def __enter__(self):
        front = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError, ValueError):  # the node was killed
                    front._answer(self)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._client = httpx.Client(trust_env=False)
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.logins.add(request.headers.get("Authorization"))
        habit = self.script.pop(0) if body and self.script else None
        if body:
            self.transactions.append(json.loads(body))
        if habit in ("refuse", "fail"):
            status, content = {"refuse": 422, "fail": 500}[habit], body
        else:
            reply = self._client.request(
                request.command, self.upstream + request.path, content=body
            )
            status, content = reply.status_code, reply.content
            content = content.replace(self.upstream.encode(), self.url.encode())
        time.sleep(self.delay if body else 0)
        if habit != "lose":
            request.send_response(status)
            request.send_header("Content-Length", str(len(content)))
            request.end_headers()
            request.wfile.write(content)
