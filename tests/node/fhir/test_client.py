"""Logging in, paging, limits, and telling one kind of failure from another."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager

import pytest
import trustme
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils
from driving import hyoid, write_config
from ehr import IDENTITY, condition, document, patient, read_from, scripted, searchset, settings

from models.errors import HyoidError
from node.admin.checks import run_checks
from node.analysis.chart_reader import ChartReader
from node.cli.options import open_node
from node.config.settings import load_config
from node.demo.peers import free_port
from node.fhir.signing import create_key_if_new

FOUND = searchset(patient())


def from_base64(text):
    return base64.urlsafe_b64decode(text + "==")


def verify(assertion, jwks):
    """With the primitives alone, not the library that signed it. Gives the claims."""
    head, body, signature = assertion.split(".")
    header, signed, signature = (
        json.loads(from_base64(head)),
        f"{head}.{body}".encode(),
        from_base64(signature),
    )
    (key,) = (each for each in jwks["keys"] if each["kid"] == header["kid"])
    number = {name: int.from_bytes(from_base64(key[name])) for name in "nexy" if name in key}
    assert (header["typ"], header["alg"]) == ("JWT", {"RSA": "RS384", "EC": "ES384"}[key["kty"]])
    if key["kty"] == "RSA":
        public = rsa.RSAPublicNumbers(number["e"], number["n"]).public_key()
        public.verify(signature, signed, padding.PKCS1v15(), hashes.SHA384())
    else:
        point = ec.EllipticCurvePublicNumbers(number["x"], number["y"], ec.SECP384R1())
        pair = utils.encode_dss_signature(*map(int.from_bytes, (signature[:48], signature[48:])))
        point.public_key().verify(pair, signed, ec.ECDSA(hashes.SHA384()))
    return json.loads(from_base64(body))


@contextmanager
def smart_server(jwks, lifetime=300):
    """Gives its URL and the tokens that it has issued, of which the last alone is valid."""
    tokens, used = [], set()

    def issue(request):
        form = {name: value for name, (value,) in request.form.items()}
        try:
            claims = verify(form["client_assertion"], jwks)
        except (InvalidSignature, ValueError):
            return 400, {"error": "invalid_client"}, {}
        assert form["grant_type"] == "client_credentials"
        assert form["client_assertion_type"].endswith("client-assertion-type:jwt-bearer")
        assert "system/Patient.read" in form["scope"].split()
        assert (claims["iss"], claims["sub"], claims["aud"]) == ("hyoid", "hyoid", f"{url}/token")
        assert 0 < claims["exp"] - time.time() <= 300 and claims["jti"] not in used
        used.add(claims["jti"])
        tokens.append(f"token-{len(tokens)}")
        return {"access_token": tokens[-1], "token_type": "bearer", "expires_in": lifetime}

    def guarded(request):
        return (
            FOUND
            if tokens and request.headers.get("Authorization") == f"Bearer {tokens[-1]}"
            else 401
        )

    discovery = {".well-known/smart-configuration": lambda _: {"token_endpoint": f"{url}/token"}}
    with scripted({**discovery, "token": issue}, otherwise=guarded) as (url, _):
        yield url, tokens


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    hyoid("init", folder)
    return folder / "keys"


def jwks_in(keys):
    return json.loads((keys / "jwks.json").read_text())


def smart_config(keys, url):
    fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"\n'
    login = '[fhir.login]\nmethod = "smart"\nclient_id = "hyoid"'
    return write_config(keys.parent, free_port(), extra=fhir + login)


def test_inits_key_logs_in_once_and_again_when_the_token_is_revoked(keys):
    jwks = jwks_in(keys)
    hyoid("init", keys.parent)
    assert jwks_in(keys) == jwks and "d" not in jwks["keys"][0]
    assert (keys / "fhir-login.pem").stat().st_mode & 0o077 == 0
    with smart_server(jwks) as (url, tokens):
        read = ChartReader(load_config(smart_config(keys, url)).fhir)
        assert [read(IDENTITY).status for _ in range(2)] == ["matched"] * 2
        assert len(tokens) == 1
        tokens.append("revokes the one before")
        assert (read(IDENTITY).status, len(tokens)) == ("matched", 3)


def test_an_es384_key_and_a_token_that_runs_out(tmp_path):
    pem = ec.generate_private_key(ec.SECP384R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "fhir-login.pem").write_bytes(pem)
    create_key_if_new(tmp_path)
    login = {"method": "smart", "client_id": "hyoid", "private_key": tmp_path / "fhir-login.pem"}
    with smart_server(jwks_in(tmp_path), lifetime=0) as (url, tokens):
        assert read_from(url, login=login).status == "matched"
    assert len(tokens) > 1


def test_a_key_that_is_not_the_registered_one_is_not_authorised(keys, tmp_path):
    create_key_if_new(tmp_path)
    other = {"keys": [jwks_in(tmp_path)["keys"][0] | {"kid": jwks_in(keys)["keys"][0]["kid"]}]}
    with smart_server(other) as (url, tokens):
        chart = ChartReader(load_config(smart_config(keys, url)).fhir)(IDENTITY)
    assert (chart.status, chart.is_in_outage, tokens) == ("unavailable", False, [])
    assert "not authorised, the login was refused: invalid_client" in chart.detail


def test_a_password_is_read_from_its_file(tmp_path):
    (tmp_path / "password").write_text("sésame: open\r\n")
    with scripted({}) as (url, seen):
        read_from(
            url, login={"method": "basic", "user": "me", "password_file": tmp_path / "password"}
        )
    assert base64.b64decode(seen[0].headers["Authorization"][6:]).decode() == "me:sésame: open"


def test_a_private_authority_and_a_client_certificate(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("hyoid").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    trusting = {"ca_file": tmp_path / "ca.pem"}
    with scripted({"Patient": FOUND}, tls) as (url, seen):
        assert "certificate that is not trusted" in read_from(url).detail
        assert (read_from(url, **trusting).status, seen) == ("unavailable", [])
        assert (
            read_from(url, **trusting, client_certificate=tmp_path / "own.pem").status == "matched"
        )


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('[fhir.login]\nmethod = "bearer"\ntoken_file = "t"', "use an https base_url"),
        ('[fhir.login]\nmethod = "basic"\nuser = "me"', "needs password_file"),
        ('[fhir.login]\nmethod = "smart"\nclientid = "x"', "did you mean client_id"),
        ('[[fhir.codes]]\nsystem = "s"\ncode = "c"\nmeans = "throat"', "is not one of larynx"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, fault):
    fhir = '[fhir]\nbase_url = "http://ehr.invalid"\nidentifier_system = "s"\n'
    with pytest.raises(HyoidError, match=fault):
        load_config(write_config(tmp_path, 104, extra=fhir + text))


def test_pages_and_binaries_are_followed():
    attachment = {"contentType": "text/plain", "url": "Binary/1"}
    replies = {
        "Patient": searchset(patient(), {"resourceType": "OperationOutcome"}),
        "Condition": searchset(following="/fhir?page=2"),
        "": searchset(condition()),
        "DocumentReference": searchset(document("", content=[{"attachment": attachment}])),
        "Binary/1": {"resourceType": "Binary", "data": base64.b64encode(b"Hoarse").decode()},
    }
    with scripted(replies) as (url, _):
        chart = read_from(url)
    assert (len(chart.cancers), chart.notes[0].text) == (1, "Hoarse")


@pytest.mark.parametrize(
    ("reply", "cause", "passes"),
    [
        (500, "could not be read (the server answered HTTP 500)", True),
        (403, "was not read (not authorised", False),
        (b"<html>", "not JSON", False),
        ([], "not a Bundle", False),
        (searchset(following="Condition"), "more than 3 pages", False),
        (b" " * 2**21, "over 1 MiB", False),
        (
            searchset({"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}),
            "failed",
            False,
        ),
    ],
    ids=range(7),
)
def test_a_failed_read_is_not_an_empty_record(reply, cause, passes):
    with scripted({"Patient": FOUND, "Condition": reply}) as (url, _):
        chart = read_from(url, max_pages=3, max_megabytes=1)
    assert (chart.status, chart.is_in_outage) == ("unavailable", passes)
    assert cause in chart.detail


def test_a_section_tells_no_data_from_could_not_read_and_not_authorised():
    with scripted({"Patient": FOUND, "Procedure": 403, "MedicationRequest": 400}) as (url, _):
        chart = read_from(url)
    assert (chart.status, chart.sections["notes"]) == ("matched", "no data")
    assert chart.gaps == {"procedures": "not authorised", "medications": "could not read"}


def test_a_server_that_is_down_or_silent_is_an_outage_whose_reason_names_nobody():
    chart = read_from(f"http://127.0.0.1:{free_port()}/fhir")
    assert chart.detail == "the chart could not be read (the server cannot be reached)"
    done = threading.Event()
    with scripted({"Patient": lambda _: done.wait(30) and FOUND}) as (url, _):
        chart = read_from(url, timeout_seconds=0.1)
        done.set()
    assert chart.is_in_outage and "did not answer in time" in chart.detail


def test_a_short_retry_after_is_waited_out_and_a_long_one_is_kept_to(monkeypatch):
    slept, answers = [], [(429, b"", {"Retry-After": "7"}), FOUND]
    monkeypatch.setattr("node.fhir.transport.time.sleep", slept.append)
    with scripted({"Patient": lambda _: answers.pop(0)}) as (url, seen):
        assert read_from(url).status == "matched"
        assert max(slept) == pytest.approx(7, abs=1)
        answers.append((503, b"", {"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"}))
        seen.clear()
        read = ChartReader(settings(url))
        assert [read(IDENTITY).is_in_outage for _ in range(2)] == [True, True]
        assert len(seen) == 1


def test_a_command_tries_again_through_a_passing_outage(monkeypatch):
    answers = [502, 502, FOUND]
    monkeypatch.setattr("time.sleep", lambda _: None)
    with scripted({"Patient": lambda _: answers.pop(0)}) as (url, _):
        assert ChartReader(settings(url)).persistently(IDENTITY).status == "matched"


@pytest.mark.parametrize(("kind", "passes"), [("Procedure", True), ("Condition", False)])
def test_check_names_what_the_node_may_not_search(tmp_path, kind, passes):
    with scripted({kind: 403}) as (url, _):
        config = write_config(
            tmp_path, free_port(), extra=f'[fhir]\nbase_url = "{url}"\nidentifier_system = "s"'
        )
        hyoid("init", tmp_path)
        found = next(each for each in run_checks(*open_node(config)) if each.subject == "FHIR")
    assert (found.passed, kind in found.detail) == (passes, True)
