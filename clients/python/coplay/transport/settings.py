"""The transport settings on which clients and servers must agree."""

import ipaddress

SERVICE = "coplay.v1.SimulatorService"
USAGE_SERVICE = "coplay.v1.UsageService"
OWNER_KEY = "coplay-owner"
RUN_KEY = "coplay-run-bin"
RUN_LENGTH = 100
"""A server keeps this many characters of a run's name."""
TOKEN_KEY = "authorization"
UNARY_CALLS = 32
"""The unary calls that a server has threads for. One user may have their share, and one more."""
MAX_PADDING_BYTES = 1_000_000
"""A client may ask for this much padding, to time its link with."""

_PING_MS = 10_000
_MOST_MS = 2**31 - 1
_SHARED_OPTIONS = (
    ("grpc.keepalive_time_ms", _PING_MS),
    # This only becomes TCP's own time-out on Linux, which ends a link that delivers nothing.
    ("grpc.keepalive_timeout_ms", _PING_MS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # A step of a large batch is megabytes, which the defaults cut into 16 kB frames.
    ("grpc.http2.max_frame_size", 4 << 20),
    ("grpc.http2.lookahead_bytes", 8 << 20),
    ("grpc.http2.write_buffer_size", 4 << 20),
)


def channel_options(address: str, timeout: float) -> list[tuple[str, int | str]]:
    """Returns the options for a client whose calls may take `timeout` seconds."""
    host = address.rpartition(":")[0].strip("[]")
    return [
        *_SHARED_OPTIONS,
        *_answer_timeouts(0.75 * timeout),  # The rest is for a repeat on a new connection.
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_http_proxy", int(not is_loopback(host))),
        # A server takes a client without a connection for dead.
        ("grpc.client_idle_timeout_ms", _MOST_MS),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        # Otherwise a new client inherits the back-off of an earlier one that found no server.
        ("grpc.use_local_subchannel_pool", 1),
    ]


def server_options(max_message_bytes: int, lease_seconds: float) -> list[tuple[str, int]]:
    """Returns the options for a server, which keeps a silent client for as long as its lease."""
    return [
        *_SHARED_OPTIONS,
        *_answer_timeouts(lease_seconds),
        ("grpc.max_receive_message_length", max_message_bytes),
        # Half of the 10 seconds that the contract allows, as pings do not arrive evenly.
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        # Otherwise two servers share one port, and each gets some of the connections.
        ("grpc.so_reuseport", 0),
    ]


def _answer_timeouts(seconds: float) -> list[tuple[str, int]]:
    """Returns the options that let the peer take this long to answer a ping or new settings.

    Its answer queues behind any message that is under way, and gRPC closes the connection when it
    is late, even while that message is arriving.
    """
    milliseconds = int(min(max(1000 * seconds, _PING_MS), _MOST_MS))
    return [
        ("grpc.http2.ping_timeout_ms", milliseconds),
        ("grpc.http2.settings_timeout", milliseconds),
    ]


def keep_message_buffers() -> None:
    """Stops glibc from giving each large message's memory back, only to fault it in again.

    Freeing one mapped block raises its thresholds to that block's size (see M_MMAP_THRESHOLD in
    mallopt(3)). The block is never touched, so with other allocators this costs nothing.
    """
    bytes(30 << 20)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
