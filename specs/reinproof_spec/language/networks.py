"""The `network` stage: its file, its output, and where each of its inputs comes from."""

from reinproof_spec.language import values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.spec import InputSource, Network
from reinproof_spec.language.syntax import Form, Node, String, quoted

SOURCE_FORMS = '(constant V), (key "KEY"), (state NAME) or (memory "OUTPUT-NAME")'


def read_network(form: Form) -> Network:
    if form.items and isinstance(form.items[0], String):
        raise form.items[0].error('a name without quotes comes first: write (network NAME "FILE")')
    name, file = form.items[:2] if len(form.items) > 2 else form.take("NAME", '"FILE"')
    clauses = Clauses(form, "network", form.items[2:], once=("output",), many=("input",))
    output = None
    if "output" in clauses:
        output = values.string(clauses.value("output", '"NAME"'), "the output's name")
    sources: dict[str, InputSource] = {}
    for clause in clauses.every("input"):
        source = _source(clause)
        if sources.setdefault(source.input, source) is not source:
            raise clause.error(f"the input {quoted(source.input)} is given two sources")
    return Network(
        values.name(name, "the network's name"),
        # A spec that was written on Windows must find its model everywhere.
        values.string(file, "the model's path").replace("\\", "/"),
        output,
        sources=tuple(sources[name] for name in sorted(sources)),
        place=form.place,
        format_version=form.document.format_version,
    )


def _source(form: Form) -> InputSource:
    name_node, source = form.take('"ONNX-NAME"', "SOURCE")
    name, place = values.string(name_node, "the input's name"), form.place
    match source:
        case Form(head="constant"):
            return InputSource(name, "constant", numbers=_numbers(source.take("V")[0]), place=place)
        case Form(head="key"):
            return InputSource(name, "key", values.string(source.take('"KEY"')[0], "the key"), place=place)
        case Form(head="state"):
            state = values.name(source.take("NAME")[0], "the state's name")
            return InputSource(name, "state", state, place=place)
        case Form(head="memory"):
            output = values.string(source.take('"OUTPUT-NAME"')[0], "the output's name")
            return InputSource(name, "memory", output, place=place)
    raise source.mismatch(SOURCE_FORMS)


def _numbers(node: Node) -> tuple[float, ...]:
    return tuple(map(values.real, values.flat_list(node)))
