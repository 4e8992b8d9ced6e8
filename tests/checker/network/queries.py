"""Writing a query, and checking it."""

import reinproof


def write_query(path, box, outputs, condition):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(box))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for i, (low, high) in enumerate(box):
        lines += [f"(assert (>= X_{i} {low}))", f"(assert (<= X_{i} {high}))"]
    path.write_text("\n".join([*lines, condition, ""]))
    return path


def check_and_verify(query, model, key, **options):
    result = reinproof.check(query, key=key, networks={"": model}, **options)
    audit = reinproof.verify(result.certificate, f"{key}.pub", spec=query, networks={"": model})
    assert audit.valid, audit.message
    return result
