"""Stands in for `typing` where steps start. That would be an eighth of the agent's start, on 3.6 a third."""

from collections import abc, namedtuple


class _Anything:
    def __getitem__(self, parameters: object) -> object:
        return self

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self


class _Mapping:
    def __getitem__(self, parameters: object) -> type:
        return abc.Mapping  # it is also used as a base


class _NamedTupleType(type):
    def __new__(cls, name: str, bases: "tuple[type, ...]", body: "dict[str, object]") -> type:
        if not bases:
            return super().__new__(cls, name, bases, body)
        fields = type(name, (), body).__annotations__
        plain = namedtuple(name, fields)  # type: ignore[misc]
        plain.__new__.__defaults__ = tuple(body[field] for field in fields if field in body)
        for key in body.keys() - fields:
            setattr(plain, key, body[key])
        return plain


class NamedTuple(metaclass=_NamedTupleType):
    pass


Mapping = _Mapping()
AbstractSet = Any = BinaryIO = Callable = ClassVar = Collection = Dict = FrozenSet = Iterable = _Anything()
Iterator = List = NoReturn = Optional = Sequence = Set = Tuple = Type = TypeVar = Union = _Anything()
