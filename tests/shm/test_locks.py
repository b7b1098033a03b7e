"""The locks that every system must supply, whatever it makes them of."""

import contextlib
import os

import pytest

import shmreplay as sr
from tests.helpers.support import FORK, PATIENCE, WINDOWS, until, wait_for_ever

LOW, HIGH = 100_000, 2**56 + 12345  # beyond the slots, and as for a permit


@pytest.fixture
def segment(make):
    return make()._store.segment


@pytest.mark.parametrize("number", [LOW, HIGH])
def test_a_lock_has_one_holder_and_leaves_its_neighbours_free(segment, number):
    one, other = segment.seat(), segment.seat()
    assert one.take([number]) and one.is_only_holder()
    assert not other.take([number]) and not other.take([number], shared=True)
    assert [segment.is_locked(number + step) for step in (-1, 0, 1)] == [False, True, False]
    above = [segment.is_locked(number + step, or_above=True) for step in (-9, 0, 1)]
    assert above == [True, True, False]
    one.leave()
    assert not segment.is_locked(number) and other.take([number])


@pytest.mark.parametrize("number", [LOW, HIGH])
def test_a_shared_lock_lasts_until_its_last_holder_leaves(segment, number):
    seats = [segment.seat() for _ in range(40)]
    assert all(seat.take([number], shared=True) for seat in seats)
    assert not segment.seat().take([number]) and not seats[0].is_only_holder()
    for seat in seats[:-1]:
        seat.leave()
    assert segment.is_locked(number) and seats[-1].is_only_holder()
    seats[-1].leave()
    assert not segment.is_locked(number)


def ask_for_ever(buffer, asking, was_misled):
    segment = buffer._store.segment
    while True:
        segment.is_locked(LOW)
        if segment.is_locked(LOW + 1, or_above=True):
            was_misled.set()
        asking.set()


def test_asking_about_a_lock_neither_looks_like_holding_it_nor_keeps_a_taker_out(make, children):
    buffer, was_misled = make(), FORK.Event()
    for _ in range(2):
        children.start(ask_for_ever, buffer, asking := FORK.Event(), was_misled)
        assert asking.wait(PATIENCE)
    seat = buffer._store.segment.seat()
    for _ in range(2000):
        assert seat.take([LOW])
        seat.leave()
    assert not was_misled.is_set()


def hold_for_ever(buffer):
    seat = buffer._store.segment.seat()
    seat.take([HIGH], shared=True)
    wait_for_ever()


def test_a_kill_frees_a_lock(make, children):
    holder = children.start(hold_for_ever, buffer := make())
    until(lambda: buffer._store.segment.is_locked(HIGH))
    children.kill(holder)
    until(lambda: not buffer._store.segment.is_locked(HIGH))


def create_and_wait(directory, created):
    with sr.Table(8, {"code": int}, name="it", directory=directory):
        created.set()
        wait_for_ever()


def test_a_killed_creators_segment_goes_with_its_last_user(children, tmp_path):
    creator = children.start(create_and_wait, tmp_path, created := FORK.Event())
    assert created.wait(PATIENCE)
    with sr.Table.attach("it", directory=tmp_path) as table:
        children.kill(creator)
        with table.writer() as writer:
            writer.add({"code": 7})
        with pytest.raises(sr.errors.ClosedError, match="closed it or died"):
            table.wait_for(2, timeout=PATIENCE)
    until(lambda: not os.listdir(tmp_path))


@pytest.mark.parametrize("name", ["a\\b", "a:b", "what?", "NUL", "com1.txt", "dot.", "x.removed"])
def test_a_name_is_refused_where_no_file_can_have_it(make, name, tmp_path):
    refusal = pytest.raises(sr.errors.InputError, match="Windows")
    with refusal if WINDOWS else contextlib.nullcontext():
        assert make(name=name, directory=tmp_path).name == name
    assert os.listdir(tmp_path) == ([] if WINDOWS else [name])
