"""Random programs, run on the buffer and on the model."""

import os
import tempfile

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import shmreplay as sr
from tests.helpers.model import Model
from tests.helpers.support import contents

NUMBER = spaces.Discrete(2**40)
STREAMS = st.integers(0, 2)
PRIORITIES = st.sampled_from([0.0, 0.5, 1.0, 3.0, 40.0])
# reward, terminated, truncated, and whether obs jumps away from the last next_obs
RARELY = st.sampled_from([False] * 5 + [True])
STEP = st.tuples(st.integers(-4, 4), RARELY, RARELY, RARELY)


class Machine(RuleBasedStateMachine):
    buffer = None

    @initialize(
        capacity=st.integers(3, 40),
        alpha=st.sampled_from([None, 0.5, 1.0]),
        rewritable=st.sampled_from([[], ["reward"]]),
    )
    def create(self, capacity, alpha, rewritable):
        self.model, self.alpha, self.ids = Model(capacity), alpha, {}
        self.obs = [0, 0, 0]
        self.open(
            sr.ReplayBuffer(capacity, NUMBER, NUMBER, alpha=alpha, rewritable=rewritable, seed=0)
        )

    def open(self, buffer):
        self.buffer, self.writers = buffer, [buffer.writer() for _ in range(3)]
        self.cursor, self.missed = buffer.cursor(), 0
        self.read_to = len(self.model.rows) - len(self.model.held)
        self.model.last.clear()

    def teardown(self):
        if self.buffer is not None:
            self.buffer.close()

    def step(self, stream, choices, priority):
        reward, terminated, truncated, jump = choices
        obs = self.obs[stream] + jump
        self.obs[stream] = obs + 1
        step = obs, len(self.model.rows), reward, obs + 1, terminated, truncated
        self.model.add(stream, *step, priority=priority)
        return step

    def drawable(self):
        return [row for row in self.model.held if row.priority > 0]

    @rule(stream=STREAMS, choices=STEP, priority=st.none() | PRIORITIES)
    def add_one(self, stream, choices, priority):
        priority = priority if self.alpha else None
        self.ids[len(self.model.rows) - 1] = self.writers[stream].add_transition(
            *self.step(stream, choices, priority), priority=priority
        )

    @rule(stream=STREAMS, many=st.lists(STEP, min_size=1, max_size=50))
    def add_many(self, stream, many):
        steps = [self.step(stream, choices, None) for choices in many]
        ids = self.writers[stream].add_transitions(*map(list, zip(*steps, strict=True)))
        self.ids |= {step[1]: row_id for step, row_id in zip(steps, ids.tolist(), strict=True)}

    @rule(stream=STREAMS, reopen=st.booleans())
    def cut(self, stream, reopen):
        self.model.last[stream] = None
        if reopen:
            self.writers[stream].close()
            self.writers[stream] = self.buffer.writer()
        else:
            self.writers[stream].end_episode()

    @rule(stream=STREAMS)
    def refused_add(self, stream):
        with pytest.raises(sr.errors.InputError):
            self.writers[stream].add_transitions([1, 2], [0, 0.5], [0, 0], [2, 3], [0, 0], [0, 0])

    @precondition(lambda self: self.alpha and self.ids)
    @rule(data=st.data())
    def update(self, data):
        pairs = data.draw(st.lists(st.tuples(st.sampled_from(sorted(self.ids)), PRIORITIES)))
        applied = sum(self.model.update(self.model.rows[n], priority) for n, priority in pairs)
        ids = np.array([self.ids[n] for n, _ in pairs], np.int64)
        assert self.buffer.update_priorities(ids, [priority for _, priority in pairs]) == applied

    @precondition(lambda self: self.buffer.rewritable and self.ids)
    @rule(data=st.data())
    def rewrite(self, data):
        pairs = data.draw(
            st.lists(st.tuples(st.sampled_from(sorted(self.ids)), st.integers(-4, 4)))
        )
        landed = self.buffer.update(
            [self.ids[n] for n, _ in pairs], {"reward": [r for _, r in pairs]}
        )
        assert landed.tolist() == [self.model.rows[n] in self.model.held for n, _ in pairs]
        for number, reward in pairs:
            self.model.rows[number].reward = reward

    @precondition(lambda self: self.ids)
    @rule(data=st.data())
    def get(self, data):
        numbers = data.draw(st.lists(st.sampled_from(sorted(self.ids))))
        batch = self.buffer.get([self.ids[n] for n in numbers], fields=["obs", "reward"])
        expected = [
            (row.obs, row.reward, True)
            if (row := self.model.rows[n]) in self.model.held
            else (0, 0, False)
            for n in numbers
        ]
        assert list(zip(batch["obs"], batch["reward"], batch["mask"], strict=True)) == expected

    @rule(count=st.integers(0, 50))
    def newest(self, count):
        expected = [row.action for row in self.model.held[::-1][:count][::-1]]
        assert self.buffer.newest(count)["action"].tolist() == expected

    @rule(really=RARELY)
    def clear(self, really):
        if really:
            self.model.clear()
            self.buffer.clear()

    @rule(n=st.integers(1, 5))
    def sample(self, n):
        if not self.drawable():
            with pytest.raises(sr.errors.EmptyError):
                self.buffer.sample(1)
            return
        batch = self.buffer.sample(20, n_step=n, gamma=0.5, step_ids=True)
        drawn = [self.model.rows[number] for number in batch["action"]]
        for i, row in enumerate(drawn):
            assert row in self.drawable()
            assert (batch["obs"][i], batch["ids"][i]) == (row.obs, self.ids[row.action])
            reward, last, discount = self.model.n_step(row, n, 0.5)
            assert (batch["reward"][i], batch["discount"][i]) == (reward, discount)
            steps = [self.ids[step.action] for step in (row, *self.model.walk(row, "next", n - 1))]
            assert batch["step_ids"][i].tolist() == steps + [-1] * (n - len(steps))
            for key in ("next_obs", "terminated", "truncated"):
                assert batch[key][i] == getattr(last, key)
        if self.alpha:
            masses = np.array([row.priority for row in self.model.held]) ** self.alpha
            chances = np.array([row.priority for row in drawn]) ** self.alpha / masses.sum()
            weights = (len(masses) * chances) ** -0.4
            np.testing.assert_allclose(batch["weights"], weights / weights.max(), rtol=1e-5)

    @precondition(lambda self: self.drawable())
    @rule(length=st.integers(1, 20), burn_in=st.integers(0, 20))
    def sample_sequences(self, length, burn_in):
        batch = self.buffer.sample_sequences(5, length, burn_in=burn_in)
        for actions, mask in zip(batch["action"], batch["mask"], strict=True):
            row = self.model.rows[actions[burn_in]]
            before = self.model.walk(row, "previous", burn_in)[::-1]
            run = [*before, row, *self.model.walk(row, "next", length - 1)]
            assert actions[mask].tolist() == [step.action for step in run]
            assert mask.argmax() == burn_in - len(before)

    @precondition(lambda self: self.model.episodes())
    @rule()
    def sample_episodes(self):
        expected = {tuple(row.action for row in run) for run in self.model.episodes()}
        drawn = self.buffer.sample_episodes(25 * len(expected))
        assert {tuple(episode.actions) for episode in drawn} == expected

    @rule(most=st.none() | st.integers(0, 10))
    def read(self, most):
        oldest = len(self.model.rows) - len(self.model.held)
        self.missed += max(0, oldest - self.read_to)
        start = max(oldest, self.read_to)
        expected = list(range(start, len(self.model.rows)))[:most]
        assert self.cursor.read(most)["action"].tolist() == expected
        assert self.cursor.missed == self.missed
        self.read_to = start + len(expected)

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as directory, self.buffer:
            self.buffer.save(path := os.path.join(directory, "checkpoint"))
            self.open(sr.ReplayBuffer.load(path, seed=1))

    @invariant()
    def holds_the_newest_rows(self):
        held = contents(self.buffer, ids=True)
        assert held["action"].tolist() == [row.action for row in self.model.held]
        assert len(self.buffer) == len(self.model.held)
        assert self.buffer.stats()["added"] == self.buffer.added == len(self.model.rows)
        for number, row_id in zip(held["action"].tolist(), held["ids"].tolist(), strict=True):
            assert self.ids.setdefault(number, row_id) == row_id


# Some programs break most of their links on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.* do not continue the step before")
TestMachine = pytest.mark.slow(Machine.TestCase)
TestMachine.settings = settings(max_examples=200, stateful_step_count=50)
