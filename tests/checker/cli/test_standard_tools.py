import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

import reinproof
from reinproof_verify.keys import read_public_keys
from testkit.folders import ROOT


def test_securesystemslib_verifies_our_envelope(issued, keys):
    envelope = Envelope.from_dict(json.loads((issued.folder / "safety.cert.json").read_bytes()))
    key = SSlibKey.from_crypto(read_public_keys(keys.public)[0], keyid=keys.key_id)
    assert list(envelope.verify([key], threshold=1)) == [keys.key_id]
    envelope.payload = envelope.payload.replace(b"certified", b"violated")
    with pytest.raises(VerificationError):
        envelope.verify([key], threshold=1)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs OpenSSH")
def test_a_key_from_ssh_keygen_signs_and_has_its_fingerprint(project):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "id"], check=True)
    listing = subprocess.run(["ssh-keygen", "-l", "-f", "id.pub"], capture_output=True, text=True, check=True)
    certificate = reinproof.check("unsat.vnnlib", networks="sum.onnx", key="id").certificate
    assert reinproof.show(certificate).contents.key_ids == (listing.stdout.split()[1],)
    assert reinproof.verify(certificate, "id.pub").valid


def test_the_action_hands_its_inputs_over_as_text(project, tmp_path):
    """Runs the Action's script against a `reinproof` that records its arguments."""
    recorder = tmp_path / "bin" / "reinproof"
    recorder.parent.mkdir()
    recorder.write_text(
        f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\nsys.exit(3)\n"
    )
    recorder.chmod(0o755)
    odd = "$(touch ran); `touch ran` 'a b'"
    project.write("my specs/deep/a b.rlspec", "")
    inputs = {
        "SPECS": f"my specs/**/*.rlspec\r\n\n{odd}\n--json\n",
        "BASELINE": odd,
        "TRUST": "team.pub",
        "TOLERANCE": "2%",
        "IMPORTS": " one\ntwo\n",
        "TIMEOUT": "",
        "OUT": "out",
    }
    variables = {f"INPUT_{name}": value for name, value in inputs.items()}
    path = os.pathsep.join([str(recorder.parent), str(Path(sys.executable).parent), os.defpath])
    variables |= {"PATH": path, "GITHUB_STEP_SUMMARY": "summary"}
    ran = subprocess.run(["bash", ROOT / ".github/action.sh"], env=variables, capture_output=True, text=True)
    pause, arguments, resume = ran.stdout.splitlines()
    assert json.loads(arguments) == [
        *("regress", "--baseline", odd, "--tolerance", "2%", "--markdown", "summary", "--trust", "team.pub"),
        *("--out", "out", "--junit", "out/junit.xml", "--import", "one", "--import", "two"),
        *("--", "my specs/deep/a b.rlspec", odd, "--json"),
    ]
    assert (ran.returncode, resume) == (3, f"::{pause.removeprefix('::stop-commands::')}::")
    assert not (project.folder / "ran").exists()


def test_the_action_expands_inputs_only_into_variables():
    lines = [line.strip() for line in (ROOT / "action.yml").read_text().splitlines() if "${{" in line]
    assert lines
    assert all(line.startswith(("INPUT_", "REINPROOF_KEY:")) for line in lines)
