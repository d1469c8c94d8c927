"""The OHIF viewer in Chromium, in front of an Orthanc. Nothing can be reached but loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import needs
from browser import _Driver

VIEWER = Path(__file__).parents[2] / "build/ohif/package/dist"
DICOMWEB = {
    "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
    "DicomWeb": {"Enable": True, "Root": "/dicom-web/", "SeriesMetadata": "Full"},
}
"""The settings that Orthanc needs for it."""
SOURCE = {
    "name": "orthanc",
    **dict.fromkeys(("qidoRoot", "wadoRoot", "wadoUriRoot"), "/dicom-web"),
    **dict.fromkeys(("imageRendering", "thumbnailRendering"), "wadors"),
    "enableStudyLazyLoad": True,
    "omitQuotationForMultipartRequest": True,
    "bulkDataURI": {"enabled": False},
}
SETTINGS = {
    "extensions": [],
    "modes": [],
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": SOURCE,
        }
    ],
}
"""They replace the package's own, which name a public server."""
CHROMIUM = [
    "--no-sandbox",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, pacs, *arguments):
        self.pacs = pacs
        with suppress(ConnectionError):  # the browser leaves a page while it still loads
            super().__init__(*arguments, directory=VIEWER)

    def do_GET(self):
        if self.path.startswith("/dicom-web/"):
            reply = self.pacs.get(self.path, headers={"Accept": self.headers["Accept"]})
            self._reply(reply.status_code, reply.headers.get("Content-Type", ""), reply.content)
        elif self.path == "/app-config.js":
            self._reply(200, "text/javascript", f"window.config = {json.dumps(SETTINGS)}".encode())
        else:
            self.path = "/index.html" if self.path.startswith("/viewer") else self.path
            super().do_GET()

    def _reply(self, status, kind, content):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def ohif(pacs, size=(1400, 900)):
    """A page of the viewer. It fails on a script's error, or a request to another origin."""
    if not VIEWER.exists():
        needs.lacking("OHIF, from `make ohif`")
    program, faults = needs.program("chromium"), []
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, pacs)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            with _Driver.hold().chromium.launch(executable_path=program, args=CHROMIUM) as browser:
                viewport = dict(zip(("width", "height"), size, strict=True))
                page = browser.new_page(base_url=url, viewport=viewport, service_workers="block")
                page.set_default_timeout(180_000)
                page.add_init_script("localStorage.shownTours = '[\"basicViewerTour\"]'")
                own = (f"{url}/", f"blob:{url}/", "data:")
                page.on("pageerror", lambda error: faults.append(f"script: {error}"))
                page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
                yield page
        finally:
            _Driver.release()
            server.shutdown()
    assert not faults


def open_study(page, study_uid, series_uid):
    page.goto(f"/viewer?StudyInstanceUIDs={study_uid}&initialSeriesInstanceUID={series_uid}")
    page.wait_for_selector("[data-cy=viewport-pane]")
