from coplay.v1 import value_pb2 as _value_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Aggregate(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    AGGREGATE_UNSPECIFIED: _ClassVar[Aggregate]
    AGGREGATE_LAST: _ClassVar[Aggregate]
    AGGREGATE_SUM: _ClassVar[Aggregate]
    AGGREGATE_MEAN: _ClassVar[Aggregate]
AGGREGATE_UNSPECIFIED: Aggregate
AGGREGATE_LAST: Aggregate
AGGREGATE_SUM: Aggregate
AGGREGATE_MEAN: Aggregate

class EnvironmentSpec(_message.Message):
    __slots__ = ("name", "version", "description", "options_json", "options_schema_json", "mutable_options", "agents", "observation_parts", "state_size", "state_parts", "infos", "masked", "deterministic", "snapshots", "renders", "fingerprint", "max_episode_steps", "replays", "suggested_copies", "unavailable", "mask_source", "code_digest", "agent_ids", "state_space", "opposing_teams", "team_layouts", "state_repeats_observations", "details_json", "meaning")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_JSON_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    MUTABLE_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_PARTS_FIELD_NUMBER: _ClassVar[int]
    STATE_SIZE_FIELD_NUMBER: _ClassVar[int]
    STATE_PARTS_FIELD_NUMBER: _ClassVar[int]
    INFOS_FIELD_NUMBER: _ClassVar[int]
    MASKED_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    RENDERS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    MAX_EPISODE_STEPS_FIELD_NUMBER: _ClassVar[int]
    REPLAYS_FIELD_NUMBER: _ClassVar[int]
    SUGGESTED_COPIES_FIELD_NUMBER: _ClassVar[int]
    UNAVAILABLE_FIELD_NUMBER: _ClassVar[int]
    MASK_SOURCE_FIELD_NUMBER: _ClassVar[int]
    CODE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    AGENT_IDS_FIELD_NUMBER: _ClassVar[int]
    STATE_SPACE_FIELD_NUMBER: _ClassVar[int]
    OPPOSING_TEAMS_FIELD_NUMBER: _ClassVar[int]
    TEAM_LAYOUTS_FIELD_NUMBER: _ClassVar[int]
    STATE_REPEATS_OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    DETAILS_JSON_FIELD_NUMBER: _ClassVar[int]
    MEANING_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    description: str
    options_json: str
    options_schema_json: str
    mutable_options: _containers.RepeatedScalarFieldContainer[str]
    agents: _containers.RepeatedCompositeFieldContainer[AgentSpec]
    observation_parts: _containers.RepeatedCompositeFieldContainer[Part]
    state_size: int
    state_parts: _containers.RepeatedCompositeFieldContainer[Part]
    infos: _containers.RepeatedCompositeFieldContainer[InfoSpec]
    masked: bool
    deterministic: bool
    snapshots: bool
    renders: bool
    fingerprint: str
    max_episode_steps: int
    replays: bool
    suggested_copies: int
    unavailable: str
    mask_source: str
    code_digest: str
    agent_ids: _containers.RepeatedCompositeFieldContainer[_value_pb2.Value]
    state_space: Space
    opposing_teams: _containers.RepeatedScalarFieldContainer[str]
    team_layouts: _containers.RepeatedCompositeFieldContainer[TeamLayout]
    state_repeats_observations: bool
    details_json: str
    meaning: Meaning
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., description: _Optional[str] = ..., options_json: _Optional[str] = ..., options_schema_json: _Optional[str] = ..., mutable_options: _Optional[_Iterable[str]] = ..., agents: _Optional[_Iterable[_Union[AgentSpec, _Mapping]]] = ..., observation_parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., state_size: _Optional[int] = ..., state_parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., infos: _Optional[_Iterable[_Union[InfoSpec, _Mapping]]] = ..., masked: bool = ..., deterministic: bool = ..., snapshots: bool = ..., renders: bool = ..., fingerprint: _Optional[str] = ..., max_episode_steps: _Optional[int] = ..., replays: bool = ..., suggested_copies: _Optional[int] = ..., unavailable: _Optional[str] = ..., mask_source: _Optional[str] = ..., code_digest: _Optional[str] = ..., agent_ids: _Optional[_Iterable[_Union[_value_pb2.Value, _Mapping]]] = ..., state_space: _Optional[_Union[Space, _Mapping]] = ..., opposing_teams: _Optional[_Iterable[str]] = ..., team_layouts: _Optional[_Iterable[_Union[TeamLayout, _Mapping]]] = ..., state_repeats_observations: bool = ..., details_json: _Optional[str] = ..., meaning: _Optional[_Union[Meaning, _Mapping]] = ...) -> None: ...

class Meaning(_message.Message):
    __slots__ = ("columns", "choices", "aims", "action_columns", "defining_options", "limiting_options", "observation_sets", "state_sets")
    class Columns(_message.Message):
        __slots__ = ("part", "names")
        PART_FIELD_NUMBER: _ClassVar[int]
        NAMES_FIELD_NUMBER: _ClassVar[int]
        part: str
        names: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, part: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    AIMS_FIELD_NUMBER: _ClassVar[int]
    ACTION_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    DEFINING_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    LIMITING_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SETS_FIELD_NUMBER: _ClassVar[int]
    STATE_SETS_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Meaning.Columns]
    choices: _containers.RepeatedScalarFieldContainer[str]
    aims: _containers.RepeatedCompositeFieldContainer[Aim]
    action_columns: _containers.RepeatedScalarFieldContainer[str]
    defining_options: _containers.RepeatedScalarFieldContainer[str]
    limiting_options: _containers.RepeatedScalarFieldContainer[str]
    observation_sets: _containers.RepeatedScalarFieldContainer[str]
    state_sets: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, columns: _Optional[_Iterable[_Union[Meaning.Columns, _Mapping]]] = ..., choices: _Optional[_Iterable[str]] = ..., aims: _Optional[_Iterable[_Union[Aim, _Mapping]]] = ..., action_columns: _Optional[_Iterable[str]] = ..., defining_options: _Optional[_Iterable[str]] = ..., limiting_options: _Optional[_Iterable[str]] = ..., observation_sets: _Optional[_Iterable[str]] = ..., state_sets: _Optional[_Iterable[str]] = ...) -> None: ...

class Aim(_message.Message):
    __slots__ = ("name", "first_choice", "part", "counts_self", "if_part", "if_column")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FIRST_CHOICE_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    COUNTS_SELF_FIELD_NUMBER: _ClassVar[int]
    IF_PART_FIELD_NUMBER: _ClassVar[int]
    IF_COLUMN_FIELD_NUMBER: _ClassVar[int]
    name: str
    first_choice: int
    part: str
    counts_self: bool
    if_part: str
    if_column: str
    def __init__(self, name: _Optional[str] = ..., first_choice: _Optional[int] = ..., part: _Optional[str] = ..., counts_self: bool = ..., if_part: _Optional[str] = ..., if_column: _Optional[str] = ...) -> None: ...

class TeamLayout(_message.Message):
    __slots__ = ("team", "observation_parts", "state_start", "state_parts", "meaning")
    TEAM_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_PARTS_FIELD_NUMBER: _ClassVar[int]
    STATE_START_FIELD_NUMBER: _ClassVar[int]
    STATE_PARTS_FIELD_NUMBER: _ClassVar[int]
    MEANING_FIELD_NUMBER: _ClassVar[int]
    team: str
    observation_parts: _containers.RepeatedCompositeFieldContainer[Part]
    state_start: int
    state_parts: _containers.RepeatedCompositeFieldContainer[Part]
    meaning: Meaning
    def __init__(self, team: _Optional[str] = ..., observation_parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., state_start: _Optional[int] = ..., state_parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., meaning: _Optional[_Union[Meaning, _Mapping]] = ...) -> None: ...

class AgentSpec(_message.Message):
    __slots__ = ("name", "team", "observation_space", "action_space")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_SPACE_FIELD_NUMBER: _ClassVar[int]
    ACTION_SPACE_FIELD_NUMBER: _ClassVar[int]
    name: str
    team: str
    observation_space: Space
    action_space: Space
    def __init__(self, name: _Optional[str] = ..., team: _Optional[str] = ..., observation_space: _Optional[_Union[Space, _Mapping]] = ..., action_space: _Optional[_Union[Space, _Mapping]] = ...) -> None: ...

class Space(_message.Message):
    __slots__ = ("discrete", "box", "dict", "tuple", "multi_discrete", "multi_binary")
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    DICT_FIELD_NUMBER: _ClassVar[int]
    TUPLE_FIELD_NUMBER: _ClassVar[int]
    MULTI_DISCRETE_FIELD_NUMBER: _ClassVar[int]
    MULTI_BINARY_FIELD_NUMBER: _ClassVar[int]
    discrete: DiscreteSpace
    box: BoxSpace
    dict: DictSpace
    tuple: TupleSpace
    multi_discrete: MultiDiscreteSpace
    multi_binary: MultiBinarySpace
    def __init__(self, discrete: _Optional[_Union[DiscreteSpace, _Mapping]] = ..., box: _Optional[_Union[BoxSpace, _Mapping]] = ..., dict: _Optional[_Union[DictSpace, _Mapping]] = ..., tuple: _Optional[_Union[TupleSpace, _Mapping]] = ..., multi_discrete: _Optional[_Union[MultiDiscreteSpace, _Mapping]] = ..., multi_binary: _Optional[_Union[MultiBinarySpace, _Mapping]] = ...) -> None: ...

class DiscreteSpace(_message.Message):
    __slots__ = ("size", "start", "dtype")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    size: int
    start: int
    dtype: str
    def __init__(self, size: _Optional[int] = ..., start: _Optional[int] = ..., dtype: _Optional[str] = ...) -> None: ...

class MultiDiscreteSpace(_message.Message):
    __slots__ = ("shape", "elements", "dtype")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    elements: _containers.RepeatedCompositeFieldContainer[DiscreteSpace]
    dtype: str
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., elements: _Optional[_Iterable[_Union[DiscreteSpace, _Mapping]]] = ..., dtype: _Optional[str] = ...) -> None: ...

class MultiBinarySpace(_message.Message):
    __slots__ = ("shape", "from_sequence")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    FROM_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    from_sequence: bool
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., from_sequence: bool = ...) -> None: ...

class TupleSpace(_message.Message):
    __slots__ = ("spaces",)
    SPACES_FIELD_NUMBER: _ClassVar[int]
    spaces: _containers.RepeatedCompositeFieldContainer[Space]
    def __init__(self, spaces: _Optional[_Iterable[_Union[Space, _Mapping]]] = ...) -> None: ...

class BoxSpace(_message.Message):
    __slots__ = ("shape", "low", "high", "dtype")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    dtype: str
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ..., dtype: _Optional[str] = ...) -> None: ...

class DictSpace(_message.Message):
    __slots__ = ("entries",)
    class Entry(_message.Message):
        __slots__ = ("name", "space", "key")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SPACE_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        name: str
        space: Space
        key: _value_pb2.Value
        def __init__(self, name: _Optional[str] = ..., space: _Optional[_Union[Space, _Mapping]] = ..., key: _Optional[_Union[_value_pb2.Value, _Mapping]] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[DictSpace.Entry]
    def __init__(self, entries: _Optional[_Iterable[_Union[DictSpace.Entry, _Mapping]]] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("name", "count", "size")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    name: str
    count: int
    size: int
    def __init__(self, name: _Optional[str] = ..., count: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class InfoSpec(_message.Message):
    __slots__ = ("name", "aggregate")
    NAME_FIELD_NUMBER: _ClassVar[int]
    AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    name: str
    aggregate: Aggregate
    def __init__(self, name: _Optional[str] = ..., aggregate: _Optional[_Union[Aggregate, str]] = ...) -> None: ...
