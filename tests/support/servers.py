"""Debian's PostgreSQL and RabbitMQ, on loopback alone and in temporary folders."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import needs
import psycopg
from driving import is_closed, wait_for

from node.demo.peers import free_port

PASSWORD = "open/sesame@42"


class Server:
    ready = ""
    """What it logs once it takes clients."""

    def __init__(self, folder, command, stop_signal, **options):
        self._log, self._command, self._options = folder / "server.log", command, options
        self._stop_signal, self._process = stop_signal, None

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        wait_for(lambda: self.ready in self._log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, self._log.read_text()

    def stop(self):
        self._process.send_signal(self._stop_signal)
        self._process.wait(60)


class Postgres(Server):
    ready = "ready to accept connections"

    def __init__(self, folder):
        programs, self.port = needs.packaged("postgresql/*/bin/initdb").parent, free_port()
        options = {"cwd": folder, "env": os.environ | {"LC_ALL": "C"}}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(folder, options.setdefault("user", "postgres"))
            shutil.chown(folder / "password", "postgres")
        # A language's collation, as most sites have, orders UIDs otherwise than SQLite does.
        language = ["--locale-provider=icu", "--icu-locale=en-u-ka-shifted", "--encoding=UTF8"]
        login = ["--username=admin", "--pwfile=password", "--auth=scram-sha-256"]
        begin = [programs / "initdb", "--no-sync", *language, *login, "data"]
        subprocess.run(begin, check=True, stdout=subprocess.DEVNULL, **options)
        command = [programs / "postgres", "-D", "data", "-F", "-k", "", "-h", "127.0.0.1"]
        super().__init__(folder, [*command, "-p", str(self.port)], signal.SIGINT, **options)

    def run(self, statement, database="postgres"):
        where = {"host": "127.0.0.1", "port": self.port, "dbname": database}
        with psycopg.connect(user="admin", password=PASSWORD, autocommit=True, **where) as session:
            session.execute(statement)

    def new_database(self):
        """Its URL, for an owner with no other rights."""
        name = f"node_{uuid.uuid4().hex}"
        self.run(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        self.run(f"CREATE DATABASE {name} OWNER {name}")
        return f"postgresql://{name}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"


class RabbitMq(Server):
    ready = "Server startup complete"

    def __init__(self, folder, tls_files, mapper_port):
        self.port, self.tls_port = free_port(), free_port()
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": tls_files[0],
            "ssl_options.keyfile": tls_files[1],
            "distribution.listener.interface": "127.0.0.1",
            "default_user": "hyoid",
            "default_pass": PASSWORD,
        }
        (folder / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        (folder / "plugins").write_text("[].")
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": "hyoid@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": folder / "none",
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": folder / "none.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1",
        }
        command = [needs.packaged("rabbitmq/bin/rabbitmq-server")]
        super().__init__(folder, command, signal.SIGTERM, cwd=folder, env=environment)


@contextmanager
def postgres():
    # Not under pytest's own folder, which no other user may enter.
    with tempfile.TemporaryDirectory() as folder:
        (server := Postgres(Path(folder))).start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def rabbitmq(folder, tls_files):
    folder.mkdir()
    with ExitStack() as stack:
        # Erlang's port mapper would otherwise start as a daemon, and stay.
        port = free_port()
        mapper = [needs.program("epmd"), "-address", "127.0.0.1", "-port", str(port)]
        stack.callback(
            stack.enter_context(subprocess.Popen(mapper, stderr=subprocess.DEVNULL)).terminate
        )
        wait_for(lambda: not is_closed(port))
        server = RabbitMq(folder, tls_files, port)
        stack.callback(server.stop)
        server.start()
        yield server
