"""A spec together with the models that it names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType

from reinproof_spec.errors import InputError
from reinproof_spec.language.spec import Action, Network, NetworkQuery, Spec
from reinproof_spec.models import Model, load_model


@dataclass(frozen=True)
class Problem:
    spec: Spec | NetworkQuery
    models: Mapping[str, Model]  # by the network's name, in the policy's order


def load_problem(
    spec: Spec | NetworkQuery,
    networks: Mapping[str, Path] = MappingProxyType({}),
    *,
    load: Callable[[Network, Path], Model] = load_model,
) -> Problem:
    """Load each network from `networks[its name]`, or else from the file that the spec names.

    The key "" stands for the only network of a spec that has one.
    """
    declared = networks_of(spec)
    paths = _overrides(spec, declared, networks)
    models = {}
    for network in declared:
        if network.name not in paths and not network.file:
            raise InputError(f"{spec.path}: a VNN-LIB query names no model. Give it with --network FILE")
        models[network.name] = load(network, paths.get(network.name, spec.path.parent / network.file))
    if isinstance(spec, NetworkQuery):
        _check_query(spec, models[spec.network.name])
    else:
        _check_policy(spec, models)
        first = models[declared[0].name]
        if spec.perturbation.target == "action" and first.input_range and first.input_size == 1:
            # No radius is in the observation's units, so its encoding is whichever the network takes.
            spec = replace(spec, environment=replace(spec.environment, indices=True))
    return Problem(spec, models)


def networks_of(spec: Spec | NetworkQuery) -> list[Network]:
    if isinstance(spec, NetworkQuery):
        return [replace(spec.network, output_size=spec.output_size)]
    return [stage for stage in spec.policy if isinstance(stage, Network)]


def _overrides(
    spec: Spec | NetworkQuery, declared: Sequence[Network], networks: Mapping[str, Path]
) -> dict[str, Path]:
    names = [network.name for network in declared]
    paths: dict[str, Path] = {}
    for given, path in networks.items():
        name = names[0] if given == "" and len(names) == 1 else given
        if name not in names:
            fault = f"there is no network named {name!r}" if name else "there are several networks"
            raise InputError(f"{spec.path}: {fault}. Use --network NAME=FILE with one of: {', '.join(names)}")
        if name in paths:
            raise InputError(f"{spec.path}: the network {name} is given two files")
        paths[name] = Path(path)
    return paths


def _check_query(query: NetworkQuery, model: Model) -> None:
    if model.ends_in_argmax:
        raise InputError(
            f"{model.path}: a VNN-LIB query needs real outputs. Export the model without its ArgMax"
        )
    for role, declared, actual in (
        ("inputs", query.input_size, model.input_size),
        ("outputs", query.output_size, model.output_size),
    ):
        if declared != actual:
            raise InputError(f"{query.path}: the query has {declared} {role}, but {model.path} has {actual}")


def _check_policy(spec: Spec, models: Mapping[str, Model]) -> None:
    for stage, following in pairwise(spec.policy):
        if isinstance(stage, Network) and models[stage.name].ends_in_argmax and following != Action("argmax"):
            raise InputError(
                f"network {stage.name} ends in ArgMax, so (action argmax) must follow it directly. "
                "Export its scores to mask them, or to use them in another stage",
                stage.place,
            )
