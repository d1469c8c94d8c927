"""An HL7 interface that is built on python-hl7's MLLP server, parser and acknowledgements."""

import asyncio
import threading
from contextlib import suppress

import hl7
from hl7.mllp import start_hl7_server

from node.demo.peers import free_port


class Received:
    def __init__(self, message):
        self.message, self.raw = message, str(message)
        self.control_id, self.accession = message["MSH.10"], message["OBR.18"]
        self.status, self.kind, self.patient_id = (message[e] for e in ("OBR.25", "OBR.4", "PID.3"))

    def observations(self, code=None):
        """The code, value, flag and status of each OBX, by the library's own unescaping."""
        count = len(self.message.segments("OBX"))
        rows = [
            [self.message[f"OBX{number}.{field}"] for field in (3, 5, 8, 11)]
            for number in range(1, count + 1)
        ]
        return [row for row in rows if code in (None, row[0])]

    def value(self, code):
        return self.observations(code)[0][1]


class Hl7Receiver:
    """`script` has what it does with the next messages: "refuse", "lose", "wrong id", "repeat"."""

    def __init__(self, tls=None):
        self.port, self.tls, self.script, self.delay = free_port(), tls, [], 0
        self.messages = []
        """Those that it stored, with any repeats."""

    def section(self, more="", name="reporting"):
        address = f'host = "127.0.0.1"\nport = {self.port}'
        return f'\n[[destinations]]\nname = "{name}"\nprotocol = "hl7"\n{address}\n{more}\n'

    def __enter__(self):
        started = threading.Event()

        async def serve():
            self._loop, self._ended = asyncio.get_running_loop(), asyncio.Event()
            options = {"encoding": "utf-8", "ssl": self.tls, "limit": 1 << 20}
            server = await start_hl7_server(self._answer, "127.0.0.1", self.port, **options)
            started.set()
            await self._ended.wait()
            server.close()

        # In a thread of its own, as Playwright may have this one's event loop.
        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        assert started.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._ended.set)
        self._thread.join()

    async def _answer(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            message = await reader.readmessage()
            habit = self.script.pop(0) if self.script else None
            if habit not in ("refuse", "repeat"):
                self.messages.append(Received(message))
            await asyncio.sleep(self.delay)
            ack = str(message.create_ack("AE" if habit in ("refuse", "repeat") else "AA")).strip()
            if habit == "refuse":
                ack += f"|No order for {message['PID.5']} {message['PID.3']}\rERR|||204^Unknown|E"
            elif habit == "repeat":
                ack += "\rERR|||205^Duplicate key identifier^HL70357|E"
            elif habit == "wrong id":
                ack += "0"
            if habit != "lose":
                writer.writemessage(hl7.parse(ack))
                await writer.drain()
        writer.close()
