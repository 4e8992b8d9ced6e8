"""The JSON Schema that the structs imply. Run this module to rewrite the shipped copy."""

import json
from importlib.resources import files

import msgspec

from reinproof_verify.certificate import Envelope, Statement

SHIPPED = files("reinproof_verify") / "certificate.schema.json"


def generated_schema():
    (envelope, statement), definitions = msgspec.json.schema_components([Envelope, Statement])
    definitions["Envelope"]["properties"]["payload"] |= {
        "contentEncoding": "base64",
        "contentMediaType": "application/json",
        "contentSchema": statement,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": "urn:reinproof:certificate:schema:2",
        **envelope,
        "$defs": definitions,
    }


if __name__ == "__main__":
    SHIPPED.write_text(json.dumps(generated_schema(), indent=1) + "\n")
