"""Who holds a simulator or a seat: one client of one user."""

import hashlib
from dataclasses import dataclass, field

from coplay_server.simulation.peers import Peer

OPERATOR = "operator"
"""The user who has the server's own token."""
ANONYMOUS = "anonymous"
"""The only user of a server that asks for no token."""


@dataclass(frozen=True)
class Owner:
    """One client. Two are equal if they have the same user and the same owner key.

    Attributes:
        key: A digest of the owner key, so that timing a comparison reveals nothing of the key.
        run: The name that the client gives its work, if any.
        peer: The address that its call came from, if that is known.
        has_own_share: Whether the limits are shared out by client, as on a server without users.
    """

    user: str
    key: bytes = field(repr=False)
    run: str = field(default="", compare=False)
    peer: Peer | None = field(default=None, compare=False)
    has_own_share: bool = field(default=False, compare=False)

    @property
    def account(self) -> str | bytes:
        """Identifies the share of the limits that this client draws on."""
        return self.key if self.has_own_share else self.user

    @property
    def holder(self) -> str:
        """What a message calls the holder of that share."""
        return "this client" if self.has_own_share else f"the user {self.user}"


def digest(secret: str) -> bytes:
    """Returns the SHA-256 of a token, an owner key or a ticket."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
