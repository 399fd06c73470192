"""Frozen dataclasses that are quick to define."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: Class) -> Class:
    """As `dataclass(frozen=True)`, but with methods that are closures.

    That decorator compiles six for each class. For all the layers and kernels, it would take a
    third of the time from importing this package to a first result.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # or it would be made from a signature
    fields = dataclasses.fields(dataclasses.dataclass(cls, init=False, repr=False, eq=False))
    names = [field.name for field in fields]
    expected = set(names)
    optional = {field.name: make for field in fields if (make := _default_maker(field))}
    values_of = operator.attrgetter("__class__", *names)
    validate = getattr(cls, "__post_init__", None)

    def __init__(self: Any, *values: object, **named: object) -> None:
        state = self.__dict__
        state.update(zip(names, values), **named)  # noqa: B905
        if named or len(values) != len(names):
            is_each_once = len(state) == len(values) + len(named)
            for name in optional.keys() - state.keys():
                state[name] = optional[name]()
            if not is_each_once or state.keys() != expected:
                raise TypeError(f"{cls.__name__} takes {names}")
        if validate:
            self.__post_init__()

    def __repr__(self: object) -> str:
        listed = ", ".join([f"{name}={getattr(self, name)!r}" for name in names])
        return f"{type(self).__qualname__}({listed})"

    def __eq__(self: object, other: object) -> bool:
        return type(self) is type(other) and values_of(self) == values_of(other)

    def __hash__(self: object) -> int:
        return hash(values_of(self))

    def __setattr__(self: object, name: str, value: object) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    for method in (__init__, __repr__, __eq__, __hash__, __setattr__):
        if method.__name__ not in vars(cls):
            setattr(cls, method.__name__, method)
    return cls


def _default_maker(field: dataclasses.Field[Any]) -> Callable[[], object] | None:
    if field.default is not dataclasses.MISSING:
        return lambda: field.default
    return None if field.default_factory is dataclasses.MISSING else field.default_factory
