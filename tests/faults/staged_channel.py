"""The staged faults of a channel. staged.py runs them.

The pause points count in whichever thread meets them. So these drive the core's two halves by hand,
in one thread: a call is posted and collected, and a server takes a batch and replies.
"""

import contextlib
import signal

from shmreplay import _core
from tests.faults.victim import Victim, stopped_at
from tests.helpers import calls


class Server:
    def __init__(self, channel):
        self._lock = channel._segment.seat()
        seat = channel._seats.add_server(self._lock)
        self._batcher = _core.Batcher(channel._seats.mailboxes, seat, 8, 0.0)

    def serve(self):
        if (rows := self._batcher.take(0.0)) is not None:
            assert self._batcher.reply(calls.negate(rows))


class Client:
    def __init__(self, channel):
        with contextlib.suppress(TimeoutError):
            channel.call(calls.request([0]), timeout=0)
        self._client, self._mailboxes = channel._thread.client, channel._seats.mailboxes

    def post(self, codes):
        self._codes = codes
        self._posted = self._mailboxes.post(self._client._number, calls.request(codes))

    def is_answered(self):
        """It also notices a dead server."""
        try:
            reply = self._client._wait(self._posted, 0)
        except TimeoutError:
            return False
        assert calls.is_reply_to(reply, self._codes), "the reply to another call"
        return True


def stage_server(n, killed):
    """The client gives its call up, and another server answers its next one."""

    def serve(arm):
        server = Server(channel)
        arm()
        server.serve()

    with calls.channel() as channel:
        client, other = Client(channel), Server(channel)
        client.post([1, 2])
        reached = (victim := Victim(serve, n)).stopped
        client.post([3, 4, 5])
        other.serve()
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        assert client.is_answered()
        return reached


def stage_successor(n, killed):
    """A killed server's call goes to one that is there, or to the next in its seat."""

    def serve(arm):
        server = Server(channel)
        arm()
        server.serve()

    with calls.channel() as channel:
        client = Client(channel)
        other = Server(channel) if killed else None
        client.post([1, 2])
        reached = (victim := Victim(serve, n)).stopped
        victim.end(signal.SIGKILL)
        if other:
            client.is_answered()
        (other or Server(channel)).serve()
        assert client.is_answered(), "a call was lost"
        return reached


def stage_killed_successor(n, killed):
    def serve(arm):
        arm()
        Server(channel).serve()

    with calls.channel() as channel:
        client = Client(channel)
        client.post([1, 2])
        stopped_at("channel.taken", serve).end(signal.SIGKILL)
        reached = (victim := Victim(serve, n)).stopped
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        Server(channel).serve()
        assert client.is_answered(), "a call was lost"
        return reached


def stage_client(n, killed):
    """It replaces one call by another. The next holder of its mailbox gets only its own reply."""

    def call(arm):
        client = Client(channel)
        client.post([1])
        arm()
        client.post([2, 3])
        client.is_answered()

    with calls.channel() as channel:
        server = Server(channel)
        reached = (victim := Victim(call, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        server.serve()
        other = Client(channel)
        other.post([7, 8])
        assert not other.is_answered()
        server.serve()
        assert other.is_answered()
        victim.end(signal.SIGCONT)
        return reached


STAGES = {"channel": [stage_server, stage_successor, stage_killed_successor, stage_client]}
