"""`declare-environment`: the simulator, its options and the names of its state."""

import re
from itertools import pairwise

from reinproof_spec.errors import InputError
from reinproof_spec.language import values
from reinproof_spec.language.clauses import Clauses
from reinproof_spec.language.predicates import RESERVED_WORDS, TRUTH_VALUES
from reinproof_spec.language.spec import Environment, Option, OptionValue, Sensor, State
from reinproof_spec.language.syntax import Brackets, Form, Node, String, Word, quoted

_INTEGER = re.compile(r"[+\u2212-]?[0-9_]+")
_INT64 = 2**63


def read_environment(form: Form) -> Environment:
    """Options and states are sorted, since their order means nothing."""
    if not form.items:
        raise form.error('write (declare-environment "ID" ...), with a Gymnasium id such as "CartPole-v1"')
    identifier = values.string(form.items[0], "the environment's id")
    if ":" in identifier:
        raise form.items[0].error(
            "an id with ':' makes Gymnasium import a module, and a spec never names code: "
            "write the id alone, and pass the module with --import"
        )
    clauses = Clauses(
        form,
        "declare-environment",
        form.items[1:],
        once=("sensors", "discrete-observations"),
        many=("option", "declare-state"),
    )
    options = sorted(map(_option, clauses.every("option")), key=lambda option: option.key.split("."))
    for first, second in pairwise(options):
        if f"{second.key}.".startswith(f"{first.key}."):
            clash = (
                "given twice" if first.key == second.key else f"also set by the option {quoted(first.key)}"
            )
            raise InputError(f"the option {quoted(second.key)} is {clash}", second.place)
    states = sorted(map(_state, clauses.every("declare-state")), key=lambda state: state.name)
    for earlier, state in pairwise(states):
        if state.name == earlier.name:
            raise InputError(f"the state {quoted(state.name)} is declared twice", state.place)
    sensors = tuple(_sensor(item) for listed in clauses.every("sensors") for item in listed.items)
    indices = (
        "discrete-observations" in clauses
        and values.keyword(
            clauses.value("discrete-observations", "one-hot | index"), "an encoding", ("one-hot", "index")
        )
        == "index"
    )
    return Environment(
        identifier, tuple(options), tuple(states), indices=indices, sensors=sensors, place=form.place
    )


def _sensor(node: Node) -> Sensor:
    parts = node.items if isinstance(node, Brackets) else [node]
    if len(parts) not in (1, 2):
        raise node.error('write each sensor as "NAME" or ["NAME", "UNIT"]')
    return Sensor(*(values.string(part, "a sensor's name or unit") for part in parts), place=node.place)


def _option(form: Form) -> Option:
    key, value = form.take('"KEY"', "VALUE")
    return Option(dotted_path(key, "the option's key"), _option_value(value), place=form.place)


def _option_value(node: Node) -> OptionValue:
    match node:
        case String(text=text):
            return text
        case Brackets(items=items):
            return tuple(_option_value(item) for item in items)
        case Word(text=text) if text.lower() in TRUTH_VALUES:
            return TRUTH_VALUES[text.lower()]
        case Word(text=text) if _INTEGER.fullmatch(text):
            return values.integer(node, "an option", -_INT64, _INT64 - 1)
        case Word() if values.looks_numeric(node):
            return values.real(node)
    raise node.mismatch("a number, a string in double quotes, true, false or a [...] list")


def _state(form: Form) -> State:
    name_node, type_node, shape, source = form.take("NAME", "TYPE", "[SHAPE]", '"SOURCE"')
    return State(
        state_name(name_node),
        values.keyword(type_node, "a type", ("Real", "Int", "Bool")),
        values.shape(shape),
        dotted_path(source, "the state's source"),
        place=form.place,
    )


def state_name(node: Node) -> str:
    name = values.name(node, "the state's name")
    if name.lower() in RESERVED_WORDS:
        raise node.error(f"{node} is a word of the language, so choose another name")
    return name


def dotted_path(node: Node, what: str) -> str:
    path = values.string(node, what)
    if not all(part and part == part.strip() for part in path.split(".")):
        raise node.error(f'{what} must be names joined by single dots, such as "a.b", but is {quoted(path)}')
    return path
