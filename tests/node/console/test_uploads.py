"""Try a case, in Chromium and over plain HTTP."""

import io
import re
import resource
import socket
import tempfile
import zipfile
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from browser import DESKTOP, PHONE, WIDTHS, look, served
from driving import audit_log, hyoid, wait_for, write_config
from PIL import ExifTags, Image
from playwright.sync_api import expect
from samples import changed, not_a_demo, phantom, tiny_scan
from sqlalchemy import select
from uploading import outcome, send

from handlers.contract.case import Case
from handlers.geometry.collage import picture_of
from handlers.geometry.images import Scan, ViewPlan
from handlers.questions.resectability import prepare
from models.errors import HyoidError
from node.cli.options import open_node
from node.console import uploads
from node.console.pages import upload as upload_page
from node.demo.nose import make_frame
from node.demo.peers import free_port
from node.demo.scanner import scan
from node.imaging.parsing import encode
from node.imaging.photos import decode_picture
from node.registry.installed import Registry
from node.registry.model_info import ModelState
from node.report.drawing import STAMP_COLOURS
from node.storage.database.schema import Base

PATIENCE = {"timeout": 180_000}


@contextmanager
def console_in(folder):
    path = write_config(folder, free_port(), [("archive", free_port(), True)])
    hyoid("init", folder)
    config, store = open_node(path)
    with served(config, store) as console, closing(console.client("viewer")) as client:
        yield SimpleNamespace(path=path, config=config, store=store, console=console, client=client)


@pytest.fixture(scope="module")
def site(tmp_path_factory, demo_bundles):
    with console_in(tmp_path_factory.mktemp("site")) as running:
        for task in ("cartilage", "resectability", "endoscopy"):
            Registry(running.store).install(not_a_demo(demo_bundles[task]))
        yield running


@pytest.fixture
def bare(tmp_path):
    """With no models, and an analysis process of its own."""
    others = analysers()
    with console_in(tmp_path) as running:
        running.analysers = lambda: analysers() - others
        yield running
    assert not running.analysers()


@pytest.fixture(scope="module")
def files(neck):
    buccal = phantom(label="borderline")
    views = prepare(Case(Scan(buccal.volume(), neck.anatomy)), ViewPlan(pixels=64, field_mm=176))
    return {
        "study": zipped(map(encode, changed(scan(buccal.ct), PatientName="Zzyzx^Quentin"))),
        "collage": saved(picture_of(views), "PNG"),
        "photo": from_a_phone(make_frame(900, "deviated septum"), 1600),
    }


def analysers():
    children = (each for each in psutil.Process().children() if each.status() != "zombie")
    return {each for each in children if "--multiprocessing-fork" in each.cmdline()}


@contextmanager
def analysis_paused():
    """One that is yet to start waits for torch."""
    for each in (paused := analysers()):
        each.suspend()
    try:
        yield
    finally:
        for each in paused:
            each.resume()


def zipped(contents):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as made:
        for number, content in enumerate(contents):
            made.writestr(f"DICOM/{number}", content)
    return file.getvalue()


def saved(picture, form, **options):
    picture.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def from_a_phone(rgb, width):
    """Held upright: the pixels lie on their side, and a tag says so."""
    picture = Image.fromarray(rgb).resize((width, width * rgb.shape[0] // rgb.shape[1]))
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    return saved(picture.rotate(90, expand=True), "JPEG", exif=exif, quality=92)


@contextmanager
def begun_upload(running, size):
    """Its headers are sent, and none of its body."""
    ((cookie, value),) = running.client.cookies.items()
    with socket.create_connection(("127.0.0.1", running.config.console.port), 60) as connection:
        connection.sendall(
            f"POST /try?kind=study HTTP/1.1\r\nHost: localhost\r\nCookie: {cookie}={value}\r\n"
            f"X-CSRF-Token: {running.client.token}\r\nContent-Length: {size}\r\n"
            "Expect: 100-continue\r\n\r\n".encode()
        )
        yield connection


def upload(page, kind, content, site=None):
    page.goto("/try")
    page.check(f"[name=kind][value={kind}]")
    if site:
        page.select_option("[name=site]", site)
    look(page, f"try-{kind}")
    chosen = {"name": "Zzyzx.bin", "mimeType": "application/octet-stream", "buffer": content}
    page.set_input_files("[name=file]", chosen)
    page.click("text=Analyse")


@pytest.mark.parametrize("size", WIDTHS.values(), ids=WIDTHS)
def test_each_kind_is_uploaded_and_answered_and_a_bad_file_explained(site, files, size):
    with site.console.tab("viewer", size) as page:
        asked = []
        page.on("request", lambda request: asked.append(f"{request.url} {request.headers}"))
        for kind, stated, answer, also in (
            ("study", "oral cavity", "Borderline", "(only larynx)"),
            ("collage", "oral cavity", "Borderline", "A picture cannot show that this is so"),
            ("photo", None, "Deviated septum", "Does not exclude carcinoma"),
        ):
            with analysis_paused():
                upload(page, kind, files[kind], stated)
                if kind == "study":
                    expect(page.locator("#waiting progress")).to_be_visible(**PATIENCE)
                    look(page, "try-waiting")
            expect(page.locator(".finding h2")).to_have_text(answer, **PATIENCE)
            expect(page.locator("#outcome")).to_contain_text(also)
            expect(page.locator("#outcome .notice")).to_contain_text("Research use")
            assert page.locator(".pictures img").count() and page.locator(".summary img").count()
            look(page, f"tried-{kind}")
        page.click("text=Delete this result")
        expect(page.locator(".notice.good")).to_have_text("The result was deleted.")

        upload(page, "photo", b"\0\0\0\x18ftypheic" + bytes(99))
        expect(page.locator("#outcome")).to_contain_text("Most Compatible", **PATIENCE)
        look(page, "tried-heic")
        assert "Zzyzx" not in "".join(asked)


def test_a_phone_offers_its_camera_and_a_browser_holds_back_too_large_a_file(site, monkeypatch):
    monkeypatch.setitem(upload_page.MOST_MEGABYTES, "photo", 1)
    with site.console.tab("viewer", PHONE) as page:
        page.goto("/try")
        page.check("[value=photo]")
        with page.expect_file_chooser() as opened:
            page.click("text=Take a photo")
        assert opened.value.element.get_attribute("capture") == "environment"
        opened.value.set_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": bytes(2**21)})
        expect(page.locator("#fault")).to_have_text("The file is over 1 MB, the limit.")
        look(page, "try-too-large")
    with site.console.tab("viewer", DESKTOP) as page, begun_upload(site, 9) as other:
        assert b"100 Continue" in other.recv(99)
        upload(page, "photo", b"any")
        expect(page.locator("#fault")).to_contain_text("Another upload")
        expect(page.locator("text=Take a photo")).to_be_hidden()
    wait_for(
        lambda: (
            (sent := send(site.client, "photo", b"any")).is_success and outcome(site.client, sent)
        )
    )


def test_nothing_but_an_audit_entry_is_written_and_only_its_sender_sees_it(
    site, files, monkeypatch
):
    def kept():
        with site.store.database.reading() as session:
            tables = (t for t in Base.metadata.sorted_tables if t.name not in ("audit", "settings"))
            return [session.execute(select(t)).all() for t in tables], set(
                site.path.parent.rglob("*")
            )

    outcome(site.client, send(site.client, "photo", files["photo"]))
    before, (analyser,) = kept(), analysers()
    assert len(files["study"]) > 2**20  # from which Starlette spools a form
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(site.path.parent / "nowhere"))
        _, ceiling = usual = analyser.rlimit(resource.RLIMIT_FSIZE)
        analyser.rlimit(resource.RLIMIT_FSIZE, (0, ceiling))
        html = outcome(site.client, sent := send(site.client, "study", files["study"]))
        analyser.rlimit(resource.RLIMIT_FSIZE, usual)
    assert "No head-and-neck cancer is stated" in html and "Zzyzx" not in html
    assert kept() == before
    told = [each for each in audit_log(site.path) if each["event"] == "case tried"][-1]
    assert (told["by"], told["kind"]) == ("viewer (console)", "study")

    pages = sent.text, f"{sent.text}/0.png"
    assert [site.client.get(path).status_code for path in pages] == [200, 200]
    with closing(site.console.client("admin")) as other:
        assert [other.get(path).status_code for path in pages] == [404, 404]
        assert "no longer kept" in other.get(f"{sent.text}/now").text
    monkeypatch.setattr(uploads, "KEPT_SECONDS", 0)
    wait_for(lambda: {site.client.get(path).status_code for path in pages} == {404})


def test_it_follows_the_registry_and_stamps_an_approved_model_as_research(
    site, files, demo_bundles
):
    registry, bundle = Registry(site.store), not_a_demo(demo_bundles["endoscopy"])
    registry.retire(bundle.manifest.name)
    assert "No model for it is installed." in outcome(
        site.client, send(site.client, "photo", files["photo"])
    )
    name = registry.install(bundle).name
    hyoid("models", "approve", name, "--by", "admin", "--override", "a test", "--config", site.path)
    html = outcome(site.client, sent := send(site.client, "photo", files["photo"]))
    assert "(approved)" in html and "AI result" not in html
    heatmap = Image.open(io.BytesIO(site.client.get(f"{sent.text}/1.png").content))
    assert bytes(heatmap.getpixel((2, 2))).hex() == STAMP_COLOURS[ModelState.SHADOW][1:]


def test_a_photo_is_turned_as_the_phone_was_held():
    frame = make_frame(900, "normal")
    assert np.abs(decode_picture(from_a_phone(frame, frame.shape[1]), "") - frame * 1.0).mean() < 5


def test_bad_files_are_refused_before_any_model_is_loaded(bare, monkeypatch):
    two_studies = [encode(each) for _ in range(2) for each in tiny_scan(2)]
    for kind, content, reason in (
        ("study", zipped(bytes(2**24) for _ in range(17)), "expands to over 100 times its size"),
        ("study", zipped(two_studies), "holds 2 studies"),
        ("study", zipped(two_studies)[:-30], "is damaged.*zip it again"),
        ("study", b"<b>not DICOM", "holds no DICOM study"),
        ("photo", saved(Image.new("1", (9000, 9000)), "PNG"), "over 64 megapixels"),
        ("collage", saved(Image.effect_noise((99, 99), 50), "PNG")[:999], "cannot be read as JPEG"),
    ):
        assert re.search(reason, outcome(bare.client, send(bare.client, kind, content)))
    (analyser,) = bare.analysers()
    assert not any("libtorch" in each.path for each in analyser.memory_maps())
    monkeypatch.setattr(uploads, "IDLE_SECONDS", 0)
    wait_for(lambda: not bare.analysers())


def test_an_upload_is_refused_unread_and_one_that_stalls_gives_up_its_turn(bare, monkeypatch):
    with begun_upload(bare, (512 << 20) + 1) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    assert send(bare.client, "study", iter([b"of no stated size"])).status_code == 411
    assert send(bare.client, "study", b"").text == "The file is empty."
    assert "is not a tumour site" in send(bare.client, "study", b"any", "lung").text
    assert bare.client.post("/try?kind=study", content=b"with no token").status_code == 403
    monkeypatch.setattr(upload_page, "STALLED_SECONDS", 0.05)
    for _ in range(2):
        with begun_upload(bare, 9) as connection, connection.makefile("rb") as replies:
            assert next(line for line in replies if b" 40" in line).startswith(b"HTTP/1.1 408")
    assert not bare.analysers()


def test_an_analysis_that_dies_or_hangs_is_told_of_and_the_next_is_served(bare, monkeypatch):
    photo = saved(Image.new("RGB", (9, 9)), "PNG")
    sent = send(bare.client, "photo", photo)
    (analyser,) = wait_for(bare.analysers)
    analyser.kill()
    assert "stopped unexpectedly (SIGKILL)" in outcome(bare.client, sent)

    assert "neither" in outcome(bare.client, send(bare.client, "photo", b"no picture"))
    (analyser,) = bare.analysers()
    analyser.suspend()
    monkeypatch.setattr("node.console.upload_analysis.MOST_SECONDS", 0.2)
    assert "took over 0.2 seconds" in outcome(bare.client, send(bare.client, "photo", photo))
    assert not analyser.is_running() and bare.client.get("/healthz").is_success


def test_the_demo_refuses_a_port_that_it_cannot_use_before_it_trains(site):
    taken = site.config.console.port
    with pytest.raises(HyoidError, match=f"Port {taken} cannot be opened"):
        hyoid("demo", "--stay", "--port", taken)
    with pytest.raises(HyoidError, match="only with --stay"):
        hyoid("demo", "--port", free_port())
