from coplay.v1 import seats_pb2 as _seats_pb2
from coplay.v1 import snapshot_pb2 as _snapshot_pb2
from coplay.v1 import spec_pb2 as _spec_pb2
from coplay.v1 import tensor_pb2 as _tensor_pb2
from coplay.v1 import value_pb2 as _value_pb2
from google.rpc import status_pb2 as _status_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Field(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FIELD_UNSPECIFIED: _ClassVar[Field]
    FIELD_STATE: _ClassVar[Field]
    FIELD_ACTION_MASK: _ClassVar[Field]
    FIELD_FINAL: _ClassVar[Field]
    FIELD_DIGEST: _ClassVar[Field]
    FIELD_TRANSCRIPTS: _ClassVar[Field]
    FIELD_OUTCOMES: _ClassVar[Field]
FIELD_UNSPECIFIED: Field
FIELD_STATE: Field
FIELD_ACTION_MASK: Field
FIELD_FINAL: Field
FIELD_DIGEST: Field
FIELD_TRANSCRIPTS: Field
FIELD_OUTCOMES: Field

class TimeStep(_message.Message):
    __slots__ = ("observation", "state", "alive", "action_mask", "reward", "terminated", "truncated", "lost", "agent_terminated", "agent_truncated", "info", "final_observation", "final_state", "final_alive", "final_action_mask", "digest", "episode_info", "transcripts", "compressed")
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _tensor_pb2.Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    class EpisodeInfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _tensor_pb2.Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ALIVE_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    AGENT_TERMINATED_FIELD_NUMBER: _ClassVar[int]
    AGENT_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    FINAL_OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    FINAL_STATE_FIELD_NUMBER: _ClassVar[int]
    FINAL_ALIVE_FIELD_NUMBER: _ClassVar[int]
    FINAL_ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    EPISODE_INFO_FIELD_NUMBER: _ClassVar[int]
    TRANSCRIPTS_FIELD_NUMBER: _ClassVar[int]
    COMPRESSED_FIELD_NUMBER: _ClassVar[int]
    observation: _tensor_pb2.Tensor
    state: _tensor_pb2.Tensor
    alive: _tensor_pb2.Tensor
    action_mask: _tensor_pb2.Tensor
    reward: _tensor_pb2.Tensor
    terminated: _tensor_pb2.Tensor
    truncated: _tensor_pb2.Tensor
    lost: _tensor_pb2.Tensor
    agent_terminated: _tensor_pb2.Tensor
    agent_truncated: _tensor_pb2.Tensor
    info: _containers.MessageMap[str, _tensor_pb2.Tensor]
    final_observation: _tensor_pb2.Tensor
    final_state: _tensor_pb2.Tensor
    final_alive: _tensor_pb2.Tensor
    final_action_mask: _tensor_pb2.Tensor
    digest: int
    episode_info: _containers.MessageMap[str, _tensor_pb2.Tensor]
    transcripts: _containers.RepeatedCompositeFieldContainer[Transcript]
    compressed: bytes
    def __init__(self, observation: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., state: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., alive: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., action_mask: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., reward: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., terminated: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., truncated: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lost: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., agent_terminated: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., agent_truncated: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., info: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ..., final_observation: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., final_state: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., final_alive: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., final_action_mask: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., digest: _Optional[int] = ..., episode_info: _Optional[_Mapping[str, _tensor_pb2.Tensor]] = ..., transcripts: _Optional[_Iterable[_Union[Transcript, _Mapping]]] = ..., compressed: _Optional[bytes] = ...) -> None: ...

class Transcript(_message.Message):
    __slots__ = ("step", "reset", "agents", "state")
    STEP_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    step: _value_pb2.Value
    reset: _value_pb2.Value
    agents: _value_pb2.Value
    state: _value_pb2.Value
    def __init__(self, step: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., reset: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., agents: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., state: _Optional[_Union[_value_pb2.Value, _Mapping]] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ("fields", "as_values", "compressed")
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    AS_VALUES_FIELD_NUMBER: _ClassVar[int]
    COMPRESSED_FIELD_NUMBER: _ClassVar[int]
    fields: _containers.RepeatedScalarFieldContainer[Field]
    as_values: bool
    compressed: bool
    def __init__(self, fields: _Optional[_Iterable[_Union[Field, str]]] = ..., as_values: bool = ..., compressed: bool = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_simulators", "max_copies", "max_agents", "max_memory_bytes", "max_message_bytes", "lease_seconds", "max_processes", "client_share")
    MAX_SIMULATORS_FIELD_NUMBER: _ClassVar[int]
    MAX_COPIES_FIELD_NUMBER: _ClassVar[int]
    MAX_AGENTS_FIELD_NUMBER: _ClassVar[int]
    MAX_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    CLIENT_SHARE_FIELD_NUMBER: _ClassVar[int]
    max_simulators: int
    max_copies: int
    max_agents: int
    max_memory_bytes: int
    max_message_bytes: int
    lease_seconds: float
    max_processes: int
    client_share: float
    def __init__(self, max_simulators: _Optional[int] = ..., max_copies: _Optional[int] = ..., max_agents: _Optional[int] = ..., max_memory_bytes: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., lease_seconds: _Optional[float] = ..., max_processes: _Optional[int] = ..., client_share: _Optional[float] = ...) -> None: ...

class Simulator(_message.Message):
    __slots__ = ("id", "spec", "num_envs", "first_index", "autoreset", "next_sequence", "seat", "typed")
    ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    NUM_ENVS_FIELD_NUMBER: _ClassVar[int]
    FIRST_INDEX_FIELD_NUMBER: _ClassVar[int]
    AUTORESET_FIELD_NUMBER: _ClassVar[int]
    NEXT_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    TYPED_FIELD_NUMBER: _ClassVar[int]
    id: str
    spec: _spec_pb2.EnvironmentSpec
    num_envs: int
    first_index: int
    autoreset: bool
    next_sequence: int
    seat: str
    typed: bool
    def __init__(self, id: _Optional[str] = ..., spec: _Optional[_Union[_spec_pb2.EnvironmentSpec, _Mapping]] = ..., num_envs: _Optional[int] = ..., first_index: _Optional[int] = ..., autoreset: bool = ..., next_sequence: _Optional[int] = ..., seat: _Optional[str] = ..., typed: bool = ...) -> None: ...

class ListEnvironmentsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListEnvironmentsResponse(_message.Message):
    __slots__ = ("environments",)
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    environments: _containers.RepeatedCompositeFieldContainer[_spec_pb2.EnvironmentSpec]
    def __init__(self, environments: _Optional[_Iterable[_Union[_spec_pb2.EnvironmentSpec, _Mapping]]] = ...) -> None: ...

class DescribeEnvironmentRequest(_message.Message):
    __slots__ = ("environment", "options_json")
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_JSON_FIELD_NUMBER: _ClassVar[int]
    environment: str
    options_json: str
    def __init__(self, environment: _Optional[str] = ..., options_json: _Optional[str] = ...) -> None: ...

class DescribeEnvironmentResponse(_message.Message):
    __slots__ = ("spec",)
    SPEC_FIELD_NUMBER: _ClassVar[int]
    spec: _spec_pb2.EnvironmentSpec
    def __init__(self, spec: _Optional[_Union[_spec_pb2.EnvironmentSpec, _Mapping]] = ...) -> None: ...

class GetLimitsRequest(_message.Message):
    __slots__ = ("padding_bytes",)
    PADDING_BYTES_FIELD_NUMBER: _ClassVar[int]
    padding_bytes: int
    def __init__(self, padding_bytes: _Optional[int] = ...) -> None: ...

class GetLimitsResponse(_message.Message):
    __slots__ = ("limits", "padding")
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    limits: Limits
    padding: bytes
    def __init__(self, limits: _Optional[_Union[Limits, _Mapping]] = ..., padding: _Optional[bytes] = ...) -> None: ...

class CreateSimulatorRequest(_message.Message):
    __slots__ = ("request_id", "environment", "options_json", "num_envs", "seed", "first_index", "autoreset", "seating", "typed")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_JSON_FIELD_NUMBER: _ClassVar[int]
    NUM_ENVS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    FIRST_INDEX_FIELD_NUMBER: _ClassVar[int]
    AUTORESET_FIELD_NUMBER: _ClassVar[int]
    SEATING_FIELD_NUMBER: _ClassVar[int]
    TYPED_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    environment: str
    options_json: str
    num_envs: int
    seed: int
    first_index: int
    autoreset: bool
    seating: _seats_pb2.Seating
    typed: bool
    def __init__(self, request_id: _Optional[str] = ..., environment: _Optional[str] = ..., options_json: _Optional[str] = ..., num_envs: _Optional[int] = ..., seed: _Optional[int] = ..., first_index: _Optional[int] = ..., autoreset: bool = ..., seating: _Optional[_Union[_seats_pb2.Seating, _Mapping]] = ..., typed: bool = ...) -> None: ...

class CreateSimulatorResponse(_message.Message):
    __slots__ = ("simulator", "lease_seconds")
    SIMULATOR_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    simulator: Simulator
    lease_seconds: float
    def __init__(self, simulator: _Optional[_Union[Simulator, _Mapping]] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class ListSimulatorsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListSimulatorsResponse(_message.Message):
    __slots__ = ("simulators",)
    SIMULATORS_FIELD_NUMBER: _ClassVar[int]
    simulators: _containers.RepeatedCompositeFieldContainer[Simulator]
    def __init__(self, simulators: _Optional[_Iterable[_Union[Simulator, _Mapping]]] = ...) -> None: ...

class RenewLeasesRequest(_message.Message):
    __slots__ = ("simulator_ids",)
    SIMULATOR_IDS_FIELD_NUMBER: _ClassVar[int]
    simulator_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, simulator_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class RenewLeasesResponse(_message.Message):
    __slots__ = ("missing_ids",)
    MISSING_IDS_FIELD_NUMBER: _ClassVar[int]
    missing_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, missing_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class CloseSimulatorRequest(_message.Message):
    __slots__ = ("simulator_id", "game_over")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    GAME_OVER_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    game_over: bool
    def __init__(self, simulator_id: _Optional[str] = ..., game_over: bool = ...) -> None: ...

class CloseSimulatorResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("ticket",)
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    def __init__(self, ticket: _Optional[str] = ...) -> None: ...

class JoinResponse(_message.Message):
    __slots__ = ("simulator", "game_id", "turn", "generation")
    SIMULATOR_FIELD_NUMBER: _ClassVar[int]
    GAME_ID_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    simulator: Simulator
    game_id: str
    turn: int
    generation: int
    def __init__(self, simulator: _Optional[_Union[Simulator, _Mapping]] = ..., game_id: _Optional[str] = ..., turn: _Optional[int] = ..., generation: _Optional[int] = ...) -> None: ...

class WithdrawRequest(_message.Message):
    __slots__ = ("simulator_id",)
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    def __init__(self, simulator_id: _Optional[str] = ...) -> None: ...

class WithdrawResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ResetRequest(_message.Message):
    __slots__ = ("simulator_id", "sequence", "mask", "seed", "view", "options", "seen_turn")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SEEN_TURN_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    sequence: int
    mask: _tensor_pb2.Tensor
    seed: int
    view: View
    options: _value_pb2.Value
    seen_turn: int
    def __init__(self, simulator_id: _Optional[str] = ..., sequence: _Optional[int] = ..., mask: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., seed: _Optional[int] = ..., view: _Optional[_Union[View, _Mapping]] = ..., options: _Optional[_Union[_value_pb2.Value, _Mapping]] = ..., seen_turn: _Optional[int] = ...) -> None: ...

class ResetResponse(_message.Message):
    __slots__ = ("step", "turn", "waiting")
    STEP_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    step: TimeStep
    turn: _seats_pb2.Turn
    waiting: _seats_pb2.Waiting
    def __init__(self, step: _Optional[_Union[TimeStep, _Mapping]] = ..., turn: _Optional[_Union[_seats_pb2.Turn, _Mapping]] = ..., waiting: _Optional[_Union[_seats_pb2.Waiting, _Mapping]] = ...) -> None: ...

class StepRequest(_message.Message):
    __slots__ = ("simulator_id", "sequence", "discrete_actions", "continuous_actions", "view", "check_only", "seen_turn", "unfinished")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    CONTINUOUS_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    CHECK_ONLY_FIELD_NUMBER: _ClassVar[int]
    SEEN_TURN_FIELD_NUMBER: _ClassVar[int]
    UNFINISHED_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    sequence: int
    discrete_actions: _tensor_pb2.Tensor
    continuous_actions: _tensor_pb2.Tensor
    view: View
    check_only: bool
    seen_turn: int
    unfinished: bool
    def __init__(self, simulator_id: _Optional[str] = ..., sequence: _Optional[int] = ..., discrete_actions: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., continuous_actions: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., view: _Optional[_Union[View, _Mapping]] = ..., check_only: bool = ..., seen_turn: _Optional[int] = ..., unfinished: bool = ...) -> None: ...

class StepResponse(_message.Message):
    __slots__ = ("sequence", "step", "refusal", "waiting", "turn")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    step: TimeStep
    refusal: _status_pb2.Status
    waiting: _seats_pb2.Waiting
    turn: _seats_pb2.Turn
    def __init__(self, sequence: _Optional[int] = ..., step: _Optional[_Union[TimeStep, _Mapping]] = ..., refusal: _Optional[_Union[_status_pb2.Status, _Mapping]] = ..., waiting: _Optional[_Union[_seats_pb2.Waiting, _Mapping]] = ..., turn: _Optional[_Union[_seats_pb2.Turn, _Mapping]] = ...) -> None: ...

class ConfigureRequest(_message.Message):
    __slots__ = ("simulator_id", "sequence", "options_json")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_JSON_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    sequence: int
    options_json: str
    def __init__(self, simulator_id: _Optional[str] = ..., sequence: _Optional[int] = ..., options_json: _Optional[str] = ...) -> None: ...

class ConfigureResponse(_message.Message):
    __slots__ = ("options_json",)
    OPTIONS_JSON_FIELD_NUMBER: _ClassVar[int]
    options_json: str
    def __init__(self, options_json: _Optional[str] = ...) -> None: ...

class SnapshotRequest(_message.Message):
    __slots__ = ("simulator_id",)
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    def __init__(self, simulator_id: _Optional[str] = ...) -> None: ...

class SnapshotResponse(_message.Message):
    __slots__ = ("snapshot", "sequence")
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    snapshot: _snapshot_pb2.Snapshot
    sequence: int
    def __init__(self, snapshot: _Optional[_Union[_snapshot_pb2.Snapshot, _Mapping]] = ..., sequence: _Optional[int] = ...) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("simulator_id", "sequence", "snapshot", "view")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    sequence: int
    snapshot: _snapshot_pb2.Snapshot
    view: View
    def __init__(self, simulator_id: _Optional[str] = ..., sequence: _Optional[int] = ..., snapshot: _Optional[_Union[_snapshot_pb2.Snapshot, _Mapping]] = ..., view: _Optional[_Union[View, _Mapping]] = ...) -> None: ...

class RestoreResponse(_message.Message):
    __slots__ = ("step", "turn")
    STEP_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    step: TimeStep
    turn: _seats_pb2.Turn
    def __init__(self, step: _Optional[_Union[TimeStep, _Mapping]] = ..., turn: _Optional[_Union[_seats_pb2.Turn, _Mapping]] = ...) -> None: ...

class RenderRequest(_message.Message):
    __slots__ = ("simulator_id", "copy", "size", "figures")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    copy: int
    size: int
    figures: bool
    def __init__(self, simulator_id: _Optional[str] = ..., copy: _Optional[int] = ..., size: _Optional[int] = ..., figures: bool = ...) -> None: ...

class RenderResponse(_message.Message):
    __slots__ = ("image", "figures")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    image: _tensor_pb2.Tensor
    figures: _containers.RepeatedCompositeFieldContainer[Figure]
    def __init__(self, image: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., figures: _Optional[_Iterable[_Union[Figure, _Mapping]]] = ...) -> None: ...

class Figure(_message.Message):
    __slots__ = ("name", "x", "y", "radius", "sight", "rows", "choices", "numbers")
    class RowsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: FigureList
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[FigureList, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    RADIUS_FIELD_NUMBER: _ClassVar[int]
    SIGHT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    x: float
    y: float
    radius: float
    sight: float
    rows: _containers.MessageMap[str, FigureList]
    choices: _containers.RepeatedCompositeFieldContainer[Gesture]
    numbers: _containers.RepeatedCompositeFieldContainer[Gesture]
    def __init__(self, name: _Optional[str] = ..., x: _Optional[float] = ..., y: _Optional[float] = ..., radius: _Optional[float] = ..., sight: _Optional[float] = ..., rows: _Optional[_Mapping[str, FigureList]] = ..., choices: _Optional[_Iterable[_Union[Gesture, _Mapping]]] = ..., numbers: _Optional[_Iterable[_Union[Gesture, _Mapping]]] = ...) -> None: ...

class FigureList(_message.Message):
    __slots__ = ("indices",)
    INDICES_FIELD_NUMBER: _ClassVar[int]
    indices: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, indices: _Optional[_Iterable[int]] = ...) -> None: ...

class Gesture(_message.Message):
    __slots__ = ("target", "verb", "dx", "dy")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    VERB_FIELD_NUMBER: _ClassVar[int]
    DX_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    target: int
    verb: str
    dx: float
    dy: float
    def __init__(self, target: _Optional[int] = ..., verb: _Optional[str] = ..., dx: _Optional[float] = ..., dy: _Optional[float] = ...) -> None: ...

class ReplayRequest(_message.Message):
    __slots__ = ("simulator_id", "copy")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    copy: int
    def __init__(self, simulator_id: _Optional[str] = ..., copy: _Optional[int] = ...) -> None: ...

class ReplayResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
