"""A reader such as `head` may leave before the output ends."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", [("reinproof", "verify", "--workers=1"), ("reinproof_verify",)])
def test_the_command_says_nothing_of_it_and_keeps_its_exit_status(issued, keys, command):
    reader, writer = os.pipe()
    os.close(reader)
    words = [*command, "safety.cert.json", "broken.cert.json", "--trust", keys.public]
    with os.fdopen(writer) as pipe:
        ran = subprocess.run(
            [sys.executable, "-m", *words], cwd=issued.folder, stdout=pipe, stderr=subprocess.PIPE
        )
    assert (ran.returncode, ran.stderr) == (1, b"")
