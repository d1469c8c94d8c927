"""Charts of patients who were diagnosed years ago, and an EHR that holds many of them."""

import json
from collections import defaultdict
from contextlib import contextmanager
from datetime import date, timedelta

import ehr
from driving import hyoid, write_config

from node.demo.peers import free_port

DIAGNOSED = 2500
"""Days ago. Every other day here is counted from the diagnosis."""


def on(day):
    return ehr.days_ago(DIAGNOSED - day)


def day_of(day):
    return date.today() - timedelta(DIAGNOSED - day)


def cancer(icd_10="C32.0", day=0, name="cancer", **more):
    return ehr.condition(icd_10, name, recordedDate=on(day)) | more


def stage(t, n, m=None, day=5, pathologic=False, **more):
    staged = ehr.staged(t, n, m, 7, pathologic)
    return [each | {"id": f"{each['id']}-{day}", "issued": on(day)} | more for each in staged]


def treated(words="Radiotherapy to the neck", day=40):
    return ehr.procedure(words, DIAGNOSED - day)


def note(text, day):
    return ehr.document(text, name=f"note-{day}", date=on(day))


def pathology(*lines, day=20, operation="Partial glossectomy"):
    text = ehr.synoptic(*lines, operation=operation)
    return ehr.report(text, f"report-{day}", DIAGNOSED - day, DIAGNOSED - day - 6)


def seen(day, status="finished", kind="AMB", until=None, **more):
    period = {"start": on(day)} | ({"end": on(until)} if until else {})
    fields = {"status": status, "class": {"code": kind}, "period": period}
    return ehr.resource("Encounter", f"visit-{day}", **fields, **more)


def of_patient(patient_id, resources):
    """The same chart under another ID."""
    renamed = json.dumps(resources).replace('"Patient/p"', f'"Patient/{patient_id}"')
    renamed = renamed.replace("Condition/cancer", f"Condition/cancer-{patient_id}")
    own = ehr.patient(patient_id, id=patient_id)
    return [
        each | {"id": patient_id, "identifier": own["identifier"]}
        if each["resourceType"] == "Patient"
        else each | {"id": f"{each['id']}-{patient_id}"}
        for each in json.loads(renamed)
    ]


def operated(k):
    """A patient with oral cancer. Every second one dies, and the rest are followed for 6 years."""
    died = {"deceasedDateTime": on(100 + 53 * (k % 31))} if k % 2 else {}
    t, n = f"pT{1 + k % 3}", ("pN0", "pN1", "pN2b")[k % 5 % 3]
    chart = [ehr.patient(**died), cancer("C02.1"), treated("Partial glossectomy", 20)]
    chart += [pathology(f"pT Category: {t}", f"pN Category: {n}"), seen(60 if died else 2300)]
    return of_patient(f"MRN{k:05}", chart)


def indexed(resources):
    """Like `ehr.searching`, but it stays quick with thousands of patients."""
    by_patient = defaultdict(list)
    for each in resources:
        by_patient[each.get("subject", {}).get("reference", f"/{each['id']}").split("/")[1]] += [
            each
        ]

    def reply(request):
        kind, _, name = request.path.partition("/")
        asked = request.query.get("patient") or request.query.get("identifier") or [name]
        is_one = "patient" in request.query or kind == "Patient"
        among = by_patient[asked[0].rpartition("|")[2]] if is_one else resources
        return ehr.searching(among, 200)(request)

    return reply


@contextmanager
def node_with_ehr(folder, reply, replies=None):
    """Gives a function that runs a command with the node's settings, and the EHR's requests."""
    with ehr.scripted(replies or {}, otherwise=reply) as (url, requests):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"'
        config = write_config(folder, free_port(), extra=fhir)
        hyoid("init", folder)

        def run(*arguments):
            is_paced = arguments[:2] in (("cohort", "build"), ("cohort", "who"))
            rate = ("--request-rate", 10_000) if is_paced else ()
            return hyoid(*arguments, "--config", config, *rate).stdout

        run.config = config
        yield run, requests
