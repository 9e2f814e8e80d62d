from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RunUsage(_message.Message):
    __slots__ = ("user", "run", "clients", "disconnected_clients", "simulators", "steps_per_second", "memory_bytes", "idle_seconds")
    USER_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    DISCONNECTED_CLIENTS_FIELD_NUMBER: _ClassVar[int]
    SIMULATORS_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    user: str
    run: str
    clients: int
    disconnected_clients: int
    simulators: int
    steps_per_second: float
    memory_bytes: int
    idle_seconds: float
    def __init__(self, user: _Optional[str] = ..., run: _Optional[str] = ..., clients: _Optional[int] = ..., disconnected_clients: _Optional[int] = ..., simulators: _Optional[int] = ..., steps_per_second: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., idle_seconds: _Optional[float] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ("users", "runs")
    USERS_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    users: _containers.RepeatedScalarFieldContainer[str]
    runs: _containers.RepeatedCompositeFieldContainer[RunUsage]
    def __init__(self, users: _Optional[_Iterable[str]] = ..., runs: _Optional[_Iterable[_Union[RunUsage, _Mapping]]] = ...) -> None: ...

class EvictRequest(_message.Message):
    __slots__ = ("user", "run")
    USER_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    user: str
    run: str
    def __init__(self, user: _Optional[str] = ..., run: _Optional[str] = ...) -> None: ...

class EvictResponse(_message.Message):
    __slots__ = ("simulators", "clients")
    SIMULATORS_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    simulators: int
    clients: int
    def __init__(self, simulators: _Optional[int] = ..., clients: _Optional[int] = ...) -> None: ...
