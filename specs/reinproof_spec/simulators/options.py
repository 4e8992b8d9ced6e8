"""Turns a spec's dotted options into keyword arguments.

It refuses what a simulator would silently ignore, and any string that it might import or open.
"""

import difflib
import importlib.util
import inspect
import re
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Option
from reinproof_spec.language.syntax import quoted, suggestion

REQUIRED = inspect.Parameter.empty

_WORD = re.compile(r"[A-Za-z0-9_ +-]*")
_NAMES_CODE_OR_FILES = re.compile(
    r"(^|_)(file(name)?|path|dir(ectory)?|folder|module|class|cls|url|host|entry_point|command|cmd)s?($|_)"
)


@dataclass(frozen=True)
class Setting:
    """Something that an option may set.

    `words` lists the strings that it takes; if None, it takes any plain word that names nothing.
    `parts` are its nested settings, and `is_open` says that it may have others that cannot be listed.
    """

    default: Any = REQUIRED
    words: Collection[str] | None = None
    parts: Mapping[str, "Setting"] | None = None
    is_open: bool = False

    @classmethod
    def like(cls, default: Any, words: Collection[str] | None = None) -> "Setting":
        if isinstance(default, dict) and default:
            return cls(default, parts={key: cls.like(value) for key, value in default.items()})
        return cls(
            default, words, is_open=default is None or default is REQUIRED or isinstance(default, dict)
        )


def parameters_of(creator: Callable[..., Any]) -> Setting:
    """The keyword arguments of a function, or of a class and the bases to which it passes `**kwargs`."""
    bases = creator.__mro__ if isinstance(creator, type) else ()
    functions = [vars(base)["__init__"] for base in bases[:-1] if "__init__" in vars(base)]
    parts: dict[str, Setting] = {}
    takes_more = False
    for function in functions if bases else [creator]:
        parameters = list(inspect.signature(function).parameters.values())[bool(bases) :]
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                words = _literal_words(function, parameter.name)
                parts.setdefault(parameter.name, Setting.like(parameter.default, words))
        takes_more = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if not takes_more:
            break
    return Setting({}, parts=parts, is_open=takes_more)


def resolve(options: Sequence[Option], root: Setting) -> dict[str, Any]:
    """The keyword arguments that the options set. A nested one is merged over its default."""
    arguments: dict[str, Any] = {}
    for option in options:
        *path, last = names = option.key.split(".")
        settings = list(_settings_along(option, names, root))
        holder = arguments
        for name, setting in zip(path, settings, strict=False):
            if not isinstance(holder.setdefault(name, _copy_of_dictionary(setting.default)), dict):
                holder[name] = {}
            holder = holder[name]
        holder[last] = _checked_value(option, settings[-1])
    return arguments


def _settings_along(option: Option, names: list[str], setting: Setting) -> Iterator[Setting]:
    for depth, name in enumerate(names):
        parts = setting.parts or {}
        if name in parts:
            setting = parts[name]
        elif setting.is_open and not difflib.get_close_matches(name, list(parts), cutoff=0.8):
            setting = Setting(is_open=True)
        else:
            prefix = "".join(f"{part}." for part in names[:depth])
            nested = [f"{prefix}{key}.{name}" for key, part in parts.items() if name in (part.parts or ())]
            hint = suggestion(option.key, nested) if nested else suggestion(name, parts)
            raise InputError(f"the simulator has no option {quoted(prefix + name)}{hint}", option.place)
        yield setting


def _checked_value(option: Option, setting: Setting) -> Any:
    if setting.parts:
        example = f"{option.key}.{next(iter(setting.parts))}"
        raise InputError(
            f"{quoted(option.key)} is a group of options, such as {quoted(example)}", option.place
        )
    expected, given = _kind(setting.default), _kind(option.value)
    if expected not in (None, given):
        raise InputError(f"option {quoted(option.key)} takes {expected}, not {given}", option.place)
    for word in _strings_in(option.value):
        if word != setting.default:
            _check_word(option, word, setting.words)
    return option.value if isinstance(setting.default, tuple) else _with_lists(option.value)


def _check_word(option: Option, word: str, allowed: Collection[str] | None) -> None:
    if allowed is not None:
        if word not in allowed:
            raise InputError(
                f"option {quoted(option.key)} cannot be {quoted(word)}{suggestion(word, allowed)}",
                option.place,
            )
    elif _could_name_something(option.key, word):
        raise InputError(
            f"option {quoted(option.key)} cannot be {quoted(word)}, which could name a file or code; "
            "list the parameter's values with typing.Literal, or pass this one to gymnasium.register",
            option.place,
        )


def _could_name_something(key: str, word: str) -> bool:
    if len(word) > 100 or not _WORD.fullmatch(word) or _NAMES_CODE_OR_FILES.search(key.replace(".", "_")):
        return True
    try:
        # Looking for a name without dots imports nothing.
        return bool(word) and (Path(word).exists() or importlib.util.find_spec(word) is not None)
    except ValueError:  # a module that is loaded and has no spec
        return True


def _literal_words(function: Callable[..., Any], name: str) -> list[str] | None:
    def words(annotation: Any) -> Iterator[str]:
        for argument in typing.get_args(annotation):
            yield from [argument] if isinstance(argument, str) else words(argument)

    try:
        return list(words(typing.get_type_hints(function).get(name))) or None
    except (NameError, TypeError):  # annotations that exist only for a type checker
        return None


def _kind(value: Any) -> str | None:
    kinds = (bool, "true or false"), (int | float, "a number"), (str, "a string"), (list | tuple, "a list")
    return next((name for kind, name in kinds if isinstance(value, kind)), None)


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _strings_in(item)


def _with_lists(value: Any) -> Any:
    return [_with_lists(item) for item in value] if isinstance(value, tuple) else value


def _copy_of_dictionary(default: Any) -> dict[str, Any]:
    items = default.items() if isinstance(default, dict) else ()
    return {key: _copy_of_dictionary(value) if isinstance(value, dict) else value for key, value in items}
