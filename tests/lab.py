"""A server with users, as an operator sets it up."""

import contextlib
import shutil

import coplay
from coplay.transport.connection import open_channel
from coplay.transport.credentials import Credentials
from coplay_server.cli.credentials import credentials
from support import Server


class Lab(Server):
    """Its users' folders have been moved out of the server's, as if they had been handed over."""

    def __init__(self, folder, *flags, users=("alice", "bob"), **settings):
        self.folder, self.keys = folder, folder / "operator"
        self._stack = contextlib.ExitStack()
        with contextlib.redirect_stdout(None):
            credentials(self.keys)
        for user in users:
            self.add(user)
        log = self._stack.enter_context((folder / "server.log").open("w"))
        super().__init__("--credentials", self.keys, *flags, stderr=log, **settings)

    def add(self, user):
        with contextlib.redirect_stdout(None):
            credentials(self.keys, user)
        shutil.move(self.keys / "users" / user, self.folder)

    def flags(self, user):
        return [self.address, f"--credentials={self.folder / user}"]

    def token(self, user):
        return Credentials.read(self.folder / user).token

    def connect(self, user, **settings):
        client = coplay.connect(self.address, credentials=self.folder / user, **settings)
        return self._stack.enter_context(client)

    def channel(self, user):
        channel = open_channel(self.address, Credentials.read(self.folder / user), 60)
        return self._stack.enter_context(channel)

    def metadata(self, user, key="a key of the test's own"):
        return [("authorization", f"Bearer {self.token(user)}"), ("coplay-owner", key)]

    def log(self):
        return (self.folder / "server.log").read_text()

    def __exit__(self, *_):
        try:
            self._stack.close()
        finally:
            self.kill()
