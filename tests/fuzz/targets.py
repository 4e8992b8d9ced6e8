"""What must hold for any bytes given to each of our parsers. Both atheris and hypothesis drive these."""

import contextlib
import math
import re

import numpy as np

from reinproof.output.descriptions import describe
from reinproof_spec.errors import InputError, ReinproofError, RunError
from reinproof_spec.language import read_spec
from reinproof_spec.language.evaluate import holds
from reinproof_spec.language.spec import NetworkQuery, SafetyQuery
from reinproof_spec.simulators import SimulatorRecord
from reinproof_verify.certificate import Annotations, Digest, Subject, read_certificate
from reinproof_verify.claim import Claim
from reinproof_verify.writing import build_envelope, build_statement
from tests.spec.language import samples

_PIECE = re.compile(rb"\([^()]*\)|\"[^\"]*\"|[\w.<>=!+/*-]+|.", re.DOTALL)
_AWKWARD = rb'0 -1 1e308 1e-400 1e999999999 1/0 nan NaN 9223372036854775808 "" [] {} () null true "\ud800"'


def mutate(data, corpus, random):
    """Delete, repeat or replace a word or a small form, which gets further than a changed byte does."""
    pieces = _PIECE.findall(data) or [b""]
    position = random.randrange(len(pieces))
    donor = random.choice(corpus)
    replacement = random.choice(
        [
            b"",
            pieces[position] * 2,
            random.choice(_AWKWARD.split()),
            random.choice(_PIECE.findall(donor)),
            b" " + random.choice(_PIECE.findall(donor)) + b" " + pieces[position],
            pieces[position].replace(random.choice(data.split() or [b""]), random.choice(donor.split()), 1),
        ]
    )
    pieces[position] = replacement
    return b"".join(pieces)


def read_text(data, scratch):
    """A spec or query is either refused at a place, or usable by everything downstream."""
    scratch.write_bytes(data)
    try:
        spec = read_spec(scratch)
    except InputError as error:
        assert re.match(rf"{re.escape(str(scratch))}:\d+:\d+: ", str(error))
        assert error.message.isprintable()
        return
    describe(spec).encode()
    hash(spec)
    if isinstance(spec, NetworkQuery):
        assert spec.cases
        for case in spec.cases:
            assert len(case.lower) == spec.input_size
            assert all(
                -math.inf < low <= high < math.inf for low, high in zip(case.lower, case.upper, strict=True)
            )
            assert {len(row) for row in case.rows} == {spec.output_size}
            assert all(exact <= limit for exact, limit in zip(case.exact_limits, case.limits, strict=True))
    elif isinstance(spec.query, SafetyQuery):
        state = {state.name: np.broadcast_to(0.0, (2, *state.shape)) for state in spec.environment.states}
        with contextlib.suppress(RunError):
            assert holds(spec.query.unsafe, state, 2).shape == (2,)


def read_envelope_or_payload(data, scratch):
    """Base64 would hide the statement from the fuzzer, so the bytes are also tried as a payload."""
    for file in (data, build_envelope(data, "SHA256:key", bytes(64))):
        scratch.write_bytes(file)
        try:
            certificate = read_certificate(scratch)
        except ReinproofError as error:
            assert str(scratch) in str(error)
            continue
        assert all(np.isfinite(column).all() for column in certificate.evidence.values())
        certificate.spec_text.encode()


_STATEMENT = build_statement(
    "(spec-version <1.0>)",
    [Subject("q.onnx", Digest("0" * 64), Annotations("q"))],
    Claim("certified", "tasc", radius=0.5),
    {"tree.parent": np.arange(3, dtype=np.uint32), "flags": np.ones((1, 2), bool), "slopes": np.ones(2)},
    ["An assumption."],
    SimulatorRecord("CartPole-v1", "1.4.0", {"gravity": 9.8, "names": ["a"]}),
)

TARGETS = {
    "spec": (read_text, [text.encode() for text in samples.SPECS]),
    "vnnlib": (read_text, [text.encode() for text in samples.QUERIES]),
    "certificate": (
        read_envelope_or_payload,
        [_STATEMENT, build_envelope(_STATEMENT, "SHA256:key", bytes(64))],
    ),
}
