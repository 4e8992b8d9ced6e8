"""The options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

PROGRAM_SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}

Specs = Annotated[
    list[Path], Argument(metavar="SPEC", readable=False, help="Specs (.rlspec) or VNN-LIB queries.")
]
Certificate = Annotated[
    Path, Argument(metavar="CERT", readable=False, help="A certificate, or one in a bundle: case.zip/NAME.")
]
Certificates = Annotated[
    list[Path], Argument(metavar="CERT", readable=False, help="Certificates (.cert.json), or bundles (.zip).")
]
Key = Annotated[
    str | None,
    Option("--key", metavar="KEY", help="The private key. Default: REINPROOF_KEY, or else your own key."),
]
Out = Annotated[
    Path | None, Option("--out", metavar="DIR", help="The folder for certificates. Default: each spec's own.")
]
Trust = Annotated[
    list[Path] | None, Option("--trust", metavar="KEY.pub", help="A public key that you trust. Repeatable.")
]
OwnSpec = Annotated[
    Path | None, Option("--spec", metavar="SPEC", help="Hold the certificate to this spec and its models.")
]
Networks = Annotated[
    list[str] | None,
    Option(
        "--network",
        metavar="[NAME=]FILE",
        help="The ONNX file of a network, in place of the spec's. Repeatable.",
    ),
]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Your module that registers an environment. Repeatable."),
]
Timeout = Annotated[
    float | None,
    Option("--timeout", metavar="SECONDS", help="For each spec. What is proved by then is kept."),
]
Workers = Annotated[int | None, Option("--workers", metavar="N", help="Processes. Default: one a core.")]
Ray = Annotated[str | None, Option("--ray", metavar="ADDRESS", help="Run the workers on this Ray cluster.")]
Device = Annotated[str, Option("--device", metavar="DEVICE", help="Where torch computes: cpu or cuda.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object for each input, and nothing else.")]
Junit = Annotated[Path | None, Option("--junit", metavar="FILE", help="Also write the results as JUnit XML.")]


def as_words(imports: list[str] | None, networks: list[str] | None = None) -> list[str]:
    """The same options again, for a suggested command."""
    given = {"--network": networks, "--import": imports}
    return [word for flag, values in given.items() for value in values or () for word in (flag, value)]
