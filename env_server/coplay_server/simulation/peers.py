"""Asks the operating system which clients still have a connection to this process."""

import functools
import ipaddress
import time

import psutil

Peer = tuple[str, int]
"""A client's host and port."""

_FRESH_SECONDS = 0.25


@functools.lru_cache(maxsize=4096)
def peer_at(host: str, port: int) -> Peer:
    """Returns the one form of an address. An IPv6 socket shows an IPv4 client in another."""
    address = ipaddress.ip_address(host.partition("%")[0])
    return str(getattr(address, "ipv4_mapped", None) or address), port


class Connections:
    """Lists the open connections. That takes milliseconds, so a list is used for a moment."""

    def __init__(self) -> None:
        self._peers: set[Peer] = set()
        self._listed_at = 0.0

    def seen_with(self, caller: Peer | None) -> set[Peer] | None:
        """Returns the connected peers, or None if the system does not even show the caller."""
        if caller is None:
            return None
        if caller not in self._peers or time.monotonic() > self._listed_at + _FRESH_SECONDS:
            process = psutil.Process()
            # Before its version 6, psutil has only the second name.
            listing = getattr(process, "net_connections", None) or process.connections
            try:
                established = [it for it in listing("tcp") if it.status == psutil.CONN_ESTABLISHED]
            except (psutil.Error, OSError):
                return None
            self._peers = {peer_at(*it.raddr) for it in established if it.raddr}
            self._listed_at = time.monotonic()
        peers = self._peers
        return peers if caller in peers else None
