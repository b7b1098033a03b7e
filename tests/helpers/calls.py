"""Requests and replies that check themselves."""

import numpy as np

import shmreplay as sr

REQUEST = {"code": np.int64, "again": np.dtype((np.int64, 40))}
REPLY = {"code": np.int64, "again": np.dtype((np.int64, 40))}


def channel(**options):
    return sr.Channel(REQUEST, REPLY, **{"max_rows": 4} | options)


def request(codes):
    codes = np.asarray(codes, np.int64)
    return {"code": codes, "again": np.repeat(codes[:, None], 40, 1)}


def negate(rows):
    assert (rows["again"] == rows["code"][:, None]).all(), "a request is torn"
    return {key: -column for key, column in rows.items()}


def is_reply_to(reply, codes):
    return all(np.array_equal(reply[key], -column) for key, column in request(codes).items())


def call(handle, codes, timeout=60):
    assert is_reply_to(handle.call(request(codes), timeout), codes), "the reply to another call"
