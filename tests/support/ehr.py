"""FHIR resources that tests build, and a server that answers as it is told."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

from handlers.contract.case import Case, Indication
from handlers.geometry.images import Endoscopy
from node.analysis.chart_reader import ChartReader
from node.config.fhir import FhirSection
from node.demo.records import IDENTIFIER_SYSTEM
from node.fhir.chart import read_chart
from node.fhir.resources import LOINC, SNOMED
from node.fhir.source import Searchset, UnavailableError, entries_of
from node.imaging.identity import Identity

ICD_10 = "http://hl7.org/fhir/sid/icd-10-cm"
CATEGORIES = "http://terminology.hl7.org/CodeSystem/observation-category"
IDENTITY = Identity("PHANTOM-1", "", "", date(1960, 1, 1), "male", "ACC-1")
SUBJECT = {"reference": "Patient/p"}
OUR_CANCER = [{"reference": "Condition/cancer"}]


def days_ago(days):
    return (datetime.now().astimezone() - timedelta(days)).isoformat(timespec="seconds")


def coded(code, system=ICD_10, display=None):
    return {
        "coding": [{"system": system, "code": code} | ({"display": display} if display else {})]
    }


def patient(value="PHANTOM-1", **more):
    identifier = [{"system": IDENTIFIER_SYSTEM, "value": value}]
    basics = {"birthDate": "1960-01-01", "gender": "male"}
    return {"resourceType": "Patient", "id": "p", "identifier": identifier, **basics, **more}


def resource(kind, name, **fields):
    return {"resourceType": kind, "id": name, "subject": SUBJECT, **fields}


def condition(icd_10="C10.9", name="cancer", **more):
    return resource("Condition", name, code=coded(icd_10), recordedDate=days_ago(7)) | more


def observation(code, value, **more):
    """`code` is LOINC's, SNOMED CT's, or a name; `value` is a concept, a number or words."""
    concept = {"text": code}
    if code[0].isdigit():
        concept = coded(code, LOINC if "-" in code else SNOMED)
    answer = {
        dict: {"valueCodeableConcept": value},
        str: {"valueCodeableConcept": {"text": value}},
        float: {"valueQuantity": {"value": value}},
        int: {"valueInteger": value},
    }[type(value)]
    name = "".join(filter(str.isalnum, code))
    basics = {"status": "final", "code": concept, "issued": days_ago(6)}
    basics["category"] = [coded("laboratory", CATEGORIES)]
    return resource("Observation", name, **basics, **answer) | more


def staged(t, n, m=None, edition=7, pathologic=False):
    codes = ("21899-0", "21900-6", "21901-4") if pathologic else ("21905-5", "21906-3", "21907-1")
    method = {"method": {"text": f"AJCC {edition}th edition"}} if edition else {}
    return [
        observation(code, coded(value, "http://cancerstaging.org"), focus=OUR_CANCER, **method)
        for code, value in zip(codes, (t, n, m), strict=True)
        if value
    ]


def procedure(words, days=3, **more):
    basics = {"status": "completed", "code": {"text": words}, "performedDateTime": days_ago(days)}
    return resource("Procedure", f"done-{days}", **basics) | more


def document(written, content_type="text/plain", name="note", **more):
    data = base64.b64encode(written if isinstance(written, bytes) else written.encode()).decode()
    attachment = {"attachment": {"contentType": content_type, "data": data}}
    basics = {"status": "current", "date": days_ago(5), "content": [attachment]}
    return resource("DocumentReference", name, **basics) | more


def report(written, name="report", taken=7, issued=5, **more):
    """A pathology report. Its specimen was `taken`, and it was `issued`, that many days ago."""
    form = document(written)["content"][0]["attachment"]
    basics = {"status": "final", "code": {"text": "Surgical pathology"}, "presentedForm": [form]}
    days = {"effectiveDateTime": days_ago(taken), "issued": days_ago(issued)}
    return resource("DiagnosticReport", name, **basics, **days) | more


def synoptic(*lines, operation="Total laryngectomy"):
    return "\n".join(("SURGICAL PATHOLOGY CANCER CASE SUMMARY", f"Procedure: {operation}", *lines))


def order(reason, accession="ACC-1"):
    basics = {"status": "active", "intent": "order", "identifier": [{"value": accession}]}
    return resource(
        "ServiceRequest", "order", **basics, reasonCode=[reason], authoredOn=days_ago(2)
    )


def as_resources(row, patient_id="PHANTOM-1", pathologic=False):
    """A survival table's row, as a record would hold it a week after the diagnosis or surgery."""
    sites = {"larynx": "C32.9", "hypopharynx": "C13.9", "oropharynx": "C10.9"}
    sites |= {"nasopharynx": "C11.9", "oral cavity": "C06.9", "other head and neck": "C31.9"}
    born = date.today() - timedelta(365.25 * (int(float(row["age"])) + 0.5))
    answers = {"never": "266919005", "former": "8517006", "current": "77176002"}
    answers |= {"positive": "10828004", "negative": "260385009"}
    questions = {
        **{"hpv": "p16 by immunohistochemistry", "ecog": "89247-1", "smoking": "72166-2"},
        **{"grade": "33732-9", "margin": "44669-0", "extranodal_extension": "Extranodal extension"},
        **{"perineural_invasion": "92837-4", "lymphovascular_invasion": "59544-7"},
    }
    counts = {"pack_years": "401201003", "positive_nodes": "21893-3"}
    return [
        patient(patient_id, birthDate=born.isoformat(), gender=row["sex"]),
        condition(sites[row["site"]]),
        *staged(row["t"], row["n"], row["m"], row["ajcc_edition"], pathologic),
        *(
            observation(code, coded(answers[value], SNOMED) if value in answers else value)
            for column, code in questions.items()
            if (value := row.get(column))
        ),
        *(
            observation(code, float(row[column]))
            for column, code in counts.items()
            if row.get(column)
        ),
        *[procedure("Partial glossectomy", 7)] * pathologic,
    ]


def estimate(handler, *resources, change=lambda chart: chart, **more):
    """A survival handler's answer for a chart, on a scan of today."""
    born = next((e["birthDate"] for e in resources if "birthDate" in e), IDENTITY.birth_date)
    identity = replace(IDENTITY, birth_date=date.fromisoformat(str(born)), sex=None)
    chart = change(read(*resources, identity=identity))
    stated = tuple(Indication(each.site, "the record") for each in chart.cancers)
    now = datetime.now().astimezone()
    return handler.assess(Case(Endoscopy(()), stated, chart, now, sex=chart.sex), **more)


def searchset(*resources, following=None):
    links = [{"relation": "next", "url": following}] if following else []
    return {"resourceType": "Bundle", "link": links, "entry": [{"resource": r} for r in resources]}


def settings(url="http://127.0.0.1/unused", **more):
    return FhirSection(base_url=url, identifier_system=IDENTIFIER_SYSTEM, **more)


def read_from(url, identity=IDENTITY, **more):
    return ChartReader(settings(url, **more))(identity)


def read(*resources, identity=IDENTITY, **more):
    """With no server; the patient is added unless one is given."""

    class Unfiltered:
        def search(self, kind, _):
            return Searchset([e for e in found if e.resource["resourceType"] == kind])

        def read(self, kind, reference):
            for each in found:
                if reference in each.references:
                    return each
            raise UnavailableError(f"no such {kind}")

    has_patient = any(each["resourceType"] == "Patient" for each in resources)
    found = list(entries_of(searchset(*resources, *[patient()] * (not has_patient))))
    return read_chart(Unfiltered(), identity, settings(**more))


@dataclass
class Request:
    path: str
    query: dict
    headers: dict
    form: dict
    method: str = "GET"


@contextmanager
def scripted(replies, tls=None, otherwise=None):
    """Gives the base URL and the requests seen. `replies` maps a path under it to a body, a status,
    a (status, body, headers), or a function of the request that gives one of those."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, posted = (
                urlsplit(self.path),
                self.rfile.read(int(self.headers["Content-Length"] or 0)),
            )
            path = url.path.removeprefix("/fhir").lstrip("/")
            request = Request(
                path,
                parse_qs(url.query),
                dict(self.headers),
                parse_qs(posted.decode(errors="replace")),
                self.command,
            )
            seen.append(request)
            reply = replies.get(path, otherwise or searchset())
            reply = reply(request) if callable(reply) else reply
            if not isinstance(reply, tuple):
                reply = (reply, b"", {}) if isinstance(reply, int) else (200, reply, {})
            status, body, headers = reply
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/fhir", seen
        finally:
            server.shutdown()


def searching(resources, page=50):
    """For `scripted(otherwise=...)`: reads, and searches by patient, identifier and code, in pages.
    The test may go on adding to `resources`."""

    def has(entry, name, value):
        tokens = [each.replace("\\", "") for each in re.split(r"(?<!\\),", value)]
        if name == "patient":
            return entry.get("subject", {}).get("reference") == f"Patient/{value}"
        if name == "identifier":
            return any(f"{e.get('system')}|{e['value']}" in tokens for e in entry.get(name, []))
        codings = entry.get("code", {}).get("coding", [])
        return any({c["code"], f"{c['system']}|{c['code']}"} & set(tokens) for c in codings)

    def reply(request):
        kind, _, name = request.path.partition("/")
        found = [each for each in resources if each["resourceType"] == kind]
        if name:
            return next((each for each in found if each["id"] == name), 404)
        for key in ("patient", "identifier", "code"):
            for value in request.query.get(key, []):
                found = [each for each in found if has(each, key, value)]
        end = int(request.query.get("_end", [page])[0])
        following = f"{kind}?{urlencode(request.query | {'_end': end + page}, doseq=True)}"
        return searchset(*found[end - page : end], following=following if found[end:] else None)

    return reply
