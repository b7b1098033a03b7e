"""Episodes, removal and eviction="lowest" beside plain Python, under random sequences of calls."""

import dataclasses
import math

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr

CAPACITY = 40


@dataclasses.dataclass
class Row:
    id: int
    episode: int
    t: int
    reward: float
    flags: tuple[bool, bool] = (False, False)
    ends: bool = False


class Model:
    """Every row that was added. Which of them the ring has evicted, it learns from `get`."""

    def __init__(self, make, steps, random, folder):
        self.ring, self.steps, self.random, self.folder = make(), steps, random, folder
        self.rows, self.removed, self.episodes = {}, set(), 0
        self.open()

    def open(self):
        self.writer, self.last = self.ring.writer(), {}  # the last row of each open episode
        self.cursor = self.ring.cursor()
        self.read = set()
        self.gone_before = self.ring.added - len(self.held())

    def held(self):
        ids = list(self.rows)
        mask = self.ring.get(ids)["mask"]
        held = {id for id, is_held in zip(ids, mask, strict=True) if is_held}
        assert not held & self.removed
        if not self.ring.describe().get("frame_stack") and not self.ring.describe()["heap_bytes"]:
            newest = max(ids, default=0)
            assert held >= {id for id in ids if id > newest - CAPACITY} - self.removed
        return held

    def some_ids(self):
        pool = [-1, 10**9, *list(self.rows)[-2 * CAPACITY :]]
        return self.random.choice(pool, self.random.integers(8))

    def add(self):
        stream = int(self.random.integers(3))
        for _ in range(self.random.integers(1, 7)):
            before = self.last.get(stream)
            self.episodes += before is None
            episode, t = (before.episode, before.t + 1) if before else (self.episodes, 0)
            row = Row(-1, episode, t, float(self.random.integers(-9, 9)))
            if self.steps:
                row.flags = tuple(self.random.random(2) < 0.07)
                row.ends = any(row.flags)
                obs, next_obs = (100 * episode + t + np.arange(n, n + 2)[:, None] for n in (0, 1))
                step = obs, t, row.reward, next_obs, *row.flags
                row.id = self.writer.add_transition(*step, stream=stream)
            else:
                row.id = self.writer.add({"t": t, "text": "x" * t}, stream=stream)
            self.rows[row.id] = row
            self.last[stream] = None if row.ends else row

    def end_episode(self):
        stream = int(self.random.integers(3))
        self.writer.end_episode(stream)
        if (row := self.last.pop(stream, None)) and not self.steps:
            row.ends = True

    def remove(self):
        ids, held = self.some_ids().tolist(), self.held()
        expected = [id in held and id not in ids[:n] for n, id in enumerate(ids)]
        assert self.ring.remove(ids).tolist() == expected
        self.removed |= held & set(ids)
        assert self.held() == held - set(ids)

    def clear(self):
        if self.random.random() < 0.2:
            self.ring.clear()
            self.removed |= set(self.rows)

    def save_and_load(self):
        if self.random.random() < 0.3:
            held = self.held()
            self.ring.save(self.folder / "saved")
            self.ring.close()
            self.ring = type(self.ring).load(self.folder / "saved")
            assert self.held() == held
            self.open()

    def read_some(self):
        self.read |= set(self.cursor.read(5)["ids"].tolist())

    def pieces(self, held):
        pieces = []
        for row in sorted(map(self.rows.get, held), key=lambda row: (row.episode, row.t)):
            if pieces and (pieces[-1][-1].episode, pieces[-1][-1].t) == (row.episode, row.t - 1):
                pieces[-1].append(row)
            else:
                pieces.append([row])
        return sorted(pieces, key=lambda piece: piece[0].id)

    def check(self):
        ring, held = self.ring, self.held()
        pieces = self.pieces(held)
        expected = {
            "ids": [piece[0].id for piece in pieces],
            "length": list(map(len, pieces)),
            "from_start": [piece[0].t == 0 for piece in pieces],
            "ended": [piece[-1].ends for piece in pieces],
        }
        if self.steps:
            expected["total_reward"] = [sum(row.reward for row in piece) for piece in pieces]
            expected["terminated"] = [piece[-1].flags[0] for piece in pieces]
            expected["truncated"] = [piece[-1].flags[1] for piece in pieces]
        assert {key: value.tolist() for key, value in ring.list_episodes().items()} == expected

        places = {row.id: (piece, n) for piece in pieces for n, row in enumerate(piece)}
        ids, offsets = self.some_ids(), self.random.integers(-6, 7, 5)
        for id in ids:
            assert ring.episode_ids(id).tolist() == [row.id for row in places.get(id, [[]])[0]]
        for repeat in (False, True):
            expected = [[near(places.get(id), offset, repeat) for offset in offsets] for id in ids]
            assert ring.nearby(ids, offsets, repeat_edge=repeat).tolist() == expected

        assert ring.newest(5)["ids"].tolist() == sorted(held)[-5:]
        if not ring.describe().get("frame_stack"):  # there, `len` counts rows that lost a frame
            assert len(ring) == len(held) == ring.added - ring.stats()["evicted"]
            if held and not ring.alpha:
                assert set(ring.sample(99, newest=4)["ids"].tolist()) == set(sorted(held)[-4:])
        if held:
            assert set(ring.sample(50)["ids"].tolist()) <= held
        unread = len(held - self.read)
        assert self.cursor.missed == ring.added - self.gone_before - len(self.read) - unread


def near(place, offset, repeat_edge):
    if place is None:
        return -1
    piece, index = place[0], place[1] + offset
    if index < 0:
        return piece[0].id if repeat_edge and piece[0].t == 0 else -1
    if index >= len(piece):
        return piece[-1].id if repeat_edge and piece[-1].ends else -1
    return piece[index].id


def buffer(**options):
    spaces = gym.spaces.Box(0, 2**30, (2, 1), np.int64), gym.spaces.Discrete(999)
    return lambda: sr.ReplayBuffer(CAPACITY, *spaces, seed=0, **options)


RINGS = {
    "plain": buffer(),
    "priorities": buffer(alpha=0.5, rewritable=["reward"]),
    "frames": buffer(frame_stack=2),
    "compressed frames": buffer(frame_stack=2, compress=["obs"], heap_bytes=4096),
    "text": lambda: sr.Table(CAPACITY, {"t": np.int64, "text": str}, heap_bytes=4096, seed=0),
}


@pytest.mark.filterwarnings("ignore:frame_stack=2 saves nothing")
@pytest.mark.parametrize("calls", [100, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", RINGS)
def test_episodes_and_removal(kind, calls, tmp_path):
    random = np.random.default_rng(calls)
    model = Model(RINGS[kind], kind != "text", random, tmp_path)
    choices = [model.add] * 3 + [model.end_episode, model.remove, model.remove, model.read_some]
    try:
        for _ in range(calls):
            random.choice([*choices, model.clear, model.save_and_load])()
            model.check()
    finally:
        model.ring.close()


def order(rank):
    return (0, 0) if math.isnan(rank) else (1, rank)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u2", "u8", "bool"])
def test_the_lowest_row_goes(dtype, tmp_path):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        special = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    usual = np.linspace(0 if dtype[0] in "ub" else -50, 50, 40).astype(dtype)
    values = np.concatenate([np.array(special, dtype), usual])
    options = {"eviction": "lowest", "rank": "note.score", "rewritable": ["note"], "alpha": 1}
    table, ranks = sr.Table(12, {"note": {"other": np.int8, "score": dtype}}, **options), {}
    for _ in range(300):
        call, new = random.random(), random.choice(values, random.integers(1, 20) // 4 + 1)
        if call < 0.1:
            new = random.choice(values, 40)
        note = {"note": {"other": np.zeros(len(new), int), "score": new}}
        ids = random.choice([-1, *ranks], len(new))
        if call < 0.6:
            with table.writer() as writer:
                ids = writer.add_batch(note)
            for id, rank in zip(ids.tolist(), new.tolist(), strict=True):
                lowest = min(ranks, key=lambda id: (order(ranks[id]), id), default=None)
                is_kept = len(ranks) < 12 or order(rank) > order(ranks[lowest])
                assert (id >= 0) == is_kept
                if is_kept and len(ranks) == 12:
                    del ranks[lowest]
                if is_kept:
                    ranks[id] = rank
        elif call < 0.8:
            table.update(ids, note)
            ranks |= {id: rank for id, rank in zip(ids, new.tolist(), strict=True) if id >= 0}
        elif call < 0.95:
            table.remove(ids)
            ranks = {id: rank for id, rank in ranks.items() if id not in ids}
        elif call < 0.97:
            table.clear()
            ranks = {}
        else:
            table.save(tmp_path / "saved")
            table.close()
            table = sr.Table.load(tmp_path / "saved")
        rows = table.get(list(ranks))
        assert rows["mask"].all() and len(table) == len(ranks)
        np.testing.assert_array_equal(rows["note"]["score"], np.array([*ranks.values()], dtype))
        if ranks:
            assert set(table.sample(400)["ids"].tolist()) == set(ranks)
    table.close()
