from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class InvalidAction(_message.Message):
    __slots__ = ("field", "copy", "agent", "problem")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    field: str
    copy: int
    agent: str
    problem: str
    def __init__(self, field: _Optional[str] = ..., copy: _Optional[int] = ..., agent: _Optional[str] = ..., problem: _Optional[str] = ...) -> None: ...

class LateSeats(_message.Message):
    __slots__ = ("seats",)
    SEATS_FIELD_NUMBER: _ClassVar[int]
    seats: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, seats: _Optional[_Iterable[str]] = ...) -> None: ...

class GameOver(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class NoRoom(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
