"""Converts errors to and from google.rpc.Status. errors.proto describes the details."""

from datetime import timedelta

from google.rpc import code_pb2, error_details_pb2, status_pb2

from coplay import errors
from coplay.errors import (
    CoplayError,
    GameOverError,
    InvalidAction,
    InvalidArgumentError,
    LateSeatsError,
    LimitError,
    NoRoomError,
)
from coplay.v1 import errors_pb2

# A status travels in metadata, of which peers accept only a few kilobytes.
_MESSAGE_BYTES = 2200
_DETAIL_BYTES = 400
_LATE_SEATS = 8


def pack(error: CoplayError) -> status_pb2.Status:
    """Returns the status that reports `error`, with long texts shortened."""
    status = status_pb2.Status(code=code_pb2.Code.Value(error.code))
    message_bytes = _MESSAGE_BYTES
    if isinstance(error, InvalidArgumentError) and error.action is not None:
        action = errors_pb2.InvalidAction(
            field=error.action.field,
            copy=error.action.copy,
            agent=_shorten(error.action.agent, _DETAIL_BYTES),
            problem=_shorten(error.action.problem, _DETAIL_BYTES),
        )
        status.details.add().Pack(action)
        message_bytes = 2 * _DETAIL_BYTES  # With details, the message travels twice.
    if isinstance(error, LimitError) and error.retry_after is not None:
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromTimedelta(timedelta(seconds=error.retry_after))
        status.details.add().Pack(retry)
    if isinstance(error, LateSeatsError):
        status.details.add().Pack(errors_pb2.LateSeats(seats=error.seats[:_LATE_SEATS]))
        message_bytes = _DETAIL_BYTES
    if isinstance(error, GameOverError):
        status.details.add().Pack(errors_pb2.GameOver())
    if isinstance(error, NoRoomError):
        status.details.add().Pack(errors_pb2.NoRoom())
    status.message = _shorten(str(error), message_bytes)
    return status


def unpack(status: status_pb2.Status) -> CoplayError:
    """Returns the error that a status reports."""
    code = code_pb2.Code.Name(status.code)
    error = errors.from_code(code, status.message or code)
    action, retry = errors_pb2.InvalidAction(), error_details_pb2.RetryInfo()
    late = errors_pb2.LateSeats()
    for detail in status.details:
        if isinstance(error, InvalidArgumentError) and detail.Unpack(action):
            error.action = InvalidAction(action.field, action.copy, action.agent, action.problem)
        elif isinstance(error, LimitError) and detail.Unpack(retry):
            error.retry_after = retry.retry_delay.ToTimedelta().total_seconds()
        elif detail.Unpack(late):
            error = LateSeatsError(status.message)
            error.seats = tuple(late.seats)
        elif detail.Unpack(errors_pb2.GameOver()):
            error = GameOverError(status.message)
        elif detail.Unpack(errors_pb2.NoRoom()):
            error = NoRoomError(status.message)
    return error


def _shorten(text: str, max_bytes: int) -> str:
    """Cuts the middle out of a long text. Most of what stays is its end, as in a traceback."""
    data = text.encode(errors="backslashreplace")
    if len(data) > max_bytes:
        head = max_bytes // 5
        tail = max_bytes - head
        data = data[:head] + b" ... " + data[-tail:]
    return data.decode(errors="ignore")
