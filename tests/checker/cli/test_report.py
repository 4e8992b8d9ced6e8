import base64
import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

import reinproof
from reinproof.commands.reporting.frames import draw_frames
from testkit.projects import resign
from tests.checker.cli.pages import Page

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def page(issued, keys, tmp_path_factory):
    file = tmp_path_factory.mktemp("report") / "report.html"
    certificates = [issued.folder / f"{name}.cert.json" for name in ("safety", "reward", "reward")]
    audits = reinproof.report(certificates, file, trust=keys.public, workers=1)
    assert [audit.valid for audit in audits] == [True] * 3
    return file


def test_the_page_has_every_part_and_refers_to_nothing_outside(page, issued):
    parsed = Page(page.read_text())
    parts = (
        "Comparison",
        "Certified curves",
        "Verified.",
        "Radius for each seed",
        "The tree from seed",
        "The path that limits",
        "A run that fails, from seed",
        "clean",
        "perturbed",
        "Return against budget",
        "real attack",
        "Distribution of returns",
        reinproof.show(issued.folder / "safety.cert.json").summary,
    )
    assert [part for part in parts if part not in parsed.text] == []
    assert "cannot be drawn" not in parsed.text
    links = [
        attributes[name] for _, attributes in parsed.tags for name in ("src", "href") if name in attributes
    ]
    assert all(link.startswith(("data:", "#")) for link in links)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
@pytest.mark.slow
def test_chromium_shows_every_picture_and_requests_nothing(page, tmp_path):
    """The page's own policy forbids scripts, so a frame around it does the measuring."""
    probe = tmp_path / "probe.html"
    probe.write_text(
        f'<iframe src="{page.as_uri()}" width="400" onload="'
        "const page = this.contentDocument; document.title = ["
        "page.images.length, [...page.images].filter(image => image.naturalWidth).length, "
        "this.contentWindow.performance.getEntriesByType('resource').length, "
        'page.documentElement.scrollWidth <= 400]"></iframe>'
    )
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path}",
    ]
    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    ]
    ran = subprocess.run(
        [CHROMIUM, *flags, *offline, "--dump-dom", probe.as_uri()], capture_output=True, text=True, check=True
    )
    assert re.search("<title>(.*)</title>", ran.stdout)[1] == "8,8,0,true"


def test_the_page_says_whether_verification_ran_and_what_it_found(baselined, run, keys):
    certificate = baselined.folder / "baseline" / "reward.cert.json"

    def outcome(*options):
        ran = run("report", certificate, "-o", "r.html", "--workers", 1, *options)
        return ran.status, Page((baselined.folder / "r.html").read_text()).text

    resign(certificate, keys.private, lambda it: it["predicate"]["evidence"].pop("returns"))
    status, text = outcome()
    assert (status, "Not verified." in text, "claims certified" in text, "cannot be drawn" in text) == (
        0,
        True,
        True,
        True,
    )
    status, text = outcome("--trust", keys.public)
    assert (status, "Could not be verified." in text) == (2, True)
    status, text = outcome("--trust", keys.public, "--spec", "reward.rlspec")
    assert (status, "Invalid." in text, "Verified." in text) == (1, True, False)


def test_no_output_replaces_an_input(baselined, run):
    before = {path: path.read_bytes() for path in baselined.folder.rglob("*.*")}
    assert run("report", "baseline/reward.cert.json", "-o", "baseline/reward.cert.json").status == 2
    assert run("check", "--junit", "safety.rlspec", "reward.rlspec").status == 2
    assert {path: path.read_bytes() for path in baselined.folder.rglob("*.*")} == before


@pytest.mark.parametrize("shape", [(4, 40, 10), (10, 40, 3), (10, 40, 1), (10, 40)])
def test_image_observations_become_pictures(shape):
    clean = np.zeros(shape)
    frames = draw_frames(clean, clean + 1)
    pictures = [imread(io.BytesIO(base64.b64decode(frame.image.partition(",")[2]))) for frame in frames]
    assert [picture.shape[:2] for picture in pictures] == [(10, 40)] * 3
    assert [picture[0, 0, :3].tolist() for picture in pictures] == [[0, 0, 0], [1, 1, 1], [1, 0, 0]]


def test_show_gives_the_claim_and_marks_it_unverified(issued, run, keys):
    certificate = reinproof.show(issued.folder / "reward.cert.json")
    ran = run("show", certificate.path)
    assert (ran.status, ran.out.startswith("NOT VERIFIED")) == (0, True)
    for text in (
        certificate.summary,
        keys.key_id,
        certificate.contents.subjects[0].sha256,
        *certificate.contents.assumptions,
    ):
        assert text in ran.out
    assert run("show", issued.folder / "reward.rlspec").status == 2
