import pytest
from driving import hyoid
from paths import ROOT

from models.errors import HyoidError
from node.config.settings import load_config

EXAMPLE = (ROOT / "config/hyoid.toml").read_text()


def load(tmp_path, text):
    (tmp_path / "hyoid.toml").write_text(text)
    return load_config(tmp_path / "hyoid.toml")


def test_the_defaults_are_closed_and_paths_follow_the_file(tmp_path):
    config = load(tmp_path, "\ufeff")
    assert (config.sources, config.node.host) == ([], "127.0.0.1")
    assert config.node.data_dir == tmp_path / "data"
    assert not load(tmp_path, EXAMPLE).destinations[0].research


def test_the_commented_parts_of_the_example_work(tmp_path):
    text = EXAMPLE
    for start in (
        "[",
        "site",
        "base_url",
        "identifier",
        "method",
        "called_ae",
        "client",
        "certificate",
        "ca_file",
        "private",
    ):
        text = text.replace(f"# {start}", start)
    config = load(tmp_path, f"{text}\n[console]\nport = 8642")
    assert config.called_ae_titles == ["HYOID", "HYOID_LARYNX"]
    assert config.ports == {2762: True}
    assert config.fhir.identifier_system == "urn:oid:1.2.3.4"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("quiet_seconds", "quiet_second", "node.quiet_second: .* did you mean quiet_seconds"),
        ("research =", "reserch =", r"destinations\[1\].reserch: .* did you mean research"),
        ("port = 4242", "port = 70000", r"destinations\[1\].port: .* 65535"),
        ("# base_url", "base_url", "under the heading of fhir"),
        (
            "# [[indications]]\n# called",
            "[[indications]]\ncalled",
            "add a site, or nasal_endoscopy",
        ),
        ("research = false", 'research = "no"', "research: should be a valid boolean"),
        ("port = 4242", "", r"destinations\[1\]: port is missing"),
        ('"HYOID"', '"HYOID_IS_FAR_TOO_LONG"', "node.ae_title: must be 1 to 16"),
        ("[[sources]]", "[sources]", r"double brackets, \[\[sources\]\]"),
        ('"127.0.0.1"     # or', '"10.0.0.300" #', r"sources\[1\].host.* must be an IP address"),
        ('data_dir = "data"', 'data_dir = "."', "keys_dir is inside node.data_dir"),
        ("port = 11112", "port = ", "not valid TOML: .*line 7"),
        ("# [fhir]", '[[indications]]\ncalled_ae_title = "A"\nsite = "lung"', "use one of larynx"),
    ],
)
def test_an_error_names_the_key_and_the_fix(tmp_path, old, new, message):
    assert old in EXAMPLE
    with pytest.raises(HyoidError, match=message):
        load(tmp_path, EXAMPLE.replace(old, new))


def test_the_settings_for_compose_are_valid():
    node = load_config(ROOT / "config/cluster.toml").node
    assert (str(node.database), str(node.broker)) == ("postgresql://ledger/hyoid", "amqp://broker")


def test_init_makes_a_private_key_and_never_replaces_it(tmp_path):
    assert "No model is approved" in hyoid("init", tmp_path).stdout
    key = tmp_path / "keys/site.key"
    secret = key.read_bytes()
    assert key.stat().st_mode & 0o077 == 0
    hyoid("init", tmp_path)
    assert key.read_bytes() == secret

    key.unlink()
    with pytest.raises(HyoidError, match="Restore it from your backup"):
        hyoid("init", tmp_path)
    key.write_text("00" * 32)
    with pytest.raises(HyoidError, match="is not the key of the data"):
        hyoid("status", "--config", tmp_path / "hyoid.toml")


def test_check_says_which_destination_is_down(node):
    node.start_archives("research")
    result = hyoid("check", "--config", node.config_path)
    assert result.exit_code == 1
    assert "ok    destination research" in result.stdout
    assert "FAIL  destination clinical: no DICOM service answers" in result.stdout
    assert "FAIL  listener" in result.stdout  # the test's own listener has the port
    assert "results are held from: clinical" in result.stdout


HL7 = '[[destinations]]\nname = "ris"\nprotocol = "HL7"\nhost = "ris"\n'
OIDC = '[console.oidc]\nissuer = "https://login.example.org"\nclient_id = "hyoid"\n'
GROUPS = '[console.oidc.groups]\nviewer = "radiology"'
WEB = '[[destinations]]\nname = "web"\nurl = "http://pacs.example.org/dicom-web"\n'


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (f'{WEB}token_file = "t"', "use an https url"),
        (f"{WEB}commitment = true", "a destination with a url takes no commitment"),
        (WEB.replace("//", "//me:secret@"), "give a login as user or token_file"),
        ('[[sources]]\nae_title = "A"\nhost = "a"\ntls = true', r"add a \[tls\] section"),
        ('[[routes]]\ndestinations = "archiv"', "no destination is named 'archiv'"),
        ('[[routes]]\nhandlers = ["stage"]', "'stage' is not one of .*staging"),
        ('[[routes]]\nsender = "CT1"', r"CT1 is not in \[\[sources"),
        ('[[routes]]\n[[routes]]\nsender = "PACS"', r"routes\[2\]: earlier routes"),
        (
            '[[sources]]\nae_title = "A"\nhost = "a"\n[[routes]]\nback_to_sender = true',
            "say which destination is A's own",
        ),
        (
            '[[sources]]\nae_title = "A"\nhost = "a"\n[[routes]]\nsender = "A"',
            "no route matches the sender PACS",
        ),
        (HL7, '"hl7" needs port'),
        (f"{HL7}port = 2575\nae_title = 'RIS'", '"hl7" takes no ae_title'),
        (f"{HL7}port = 2575\ntls = false\nca_file = 'a.pem'", "ca_file is for TLS"),
        (HL7.replace("HL7", "mllp"), "protocol: .*hl7"),
        (f'{WEB}protocol = "fhir"\ntoken_file = "t"', "use an https url"),
        (f'{WEB}protocol = "fhir"', "'web' needs identifier_system"),
        (f'{WEB}facility = "A"', "facility needs protocol"),
        ('[report]\nparagraph = "{findings}"', "needs {status}"),
        ('[report]\nparagraph = "{finding} {status}"', "did you mean {findings}"),
        ('[report]\nparagraph = "{findings {status}"', "a brace with no partner"),
        (OIDC, "groups.* is missing"),
        (OIDC.replace("https", "http") + GROUPS, "must be an https address"),
        (OIDC + GROUPS.replace("viewer", "survival"), "name a group for viewer"),
        ("[limits]\nassociation = 3", "did you mean associations"),
    ],
)
def test_peers_and_routes_that_cannot_work_are_refused(tmp_path, more, message):
    with pytest.raises(HyoidError, match=message):
        load(tmp_path, f"{EXAMPLE}\n{more}")


def test_a_line_of_the_paragraph_goes_when_it_has_nothing_to_say(tmp_path):
    template = 'paragraph = """\nAI: { Findings }\nFlag: {disagreement}\n{status}"""'
    parts = {"findings": "T3 {status}.", "disagreement": "", "status": "Not verified."}
    filled = load(tmp_path, f"[report]\n{template}").report.filled(parts)
    assert filled == "AI: T3 {status}.\nNot verified."
