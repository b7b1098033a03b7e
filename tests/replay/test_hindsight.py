import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from tests.helpers.support import assert_frequencies, assert_same, contents

NUMBER = spaces.Discrete(1000)
GOALS = spaces.Dict(achieved_goal=NUMBER, desired_goal=NUMBER, observation=NUMBER)


def gap(achieved, desired, extras):
    return achieved - desired


@pytest.fixture(params=[None, 1])
def buffer(make, request):
    """Episodes: one walks from 100 to 105 and ends, one from 200 to 205 and goes on."""
    buffer = make(64, GOALS, NUMBER, frame_stack=request.param)
    writers = {100: buffer.writer(), 200: buffer.writer()}
    for t in range(5):
        for start, writer in writers.items():
            obs, next_obs = (
                {"achieved_goal": start + n, "desired_goal": 999, "observation": 0}
                for n in (t, t + 1)
            )
            writer.add_transition(obs, start + t, -50, next_obs, False, start + t == 104)
    return buffer


def test_future_goals_are_uniform_over_the_rest_of_the_episode(buffer):
    before = contents(buffer)
    batch = buffer.sample(50_000, hindsight=sr.Hindsight(gap, probability=0.75))
    goals = batch["obs"]["desired_goal"]
    assert_same(batch["next_obs"]["desired_goal"], goals)
    assert_same(
        batch["reward"], np.float32(np.where(goals == 999, -50, batch["action"] + 1 - goals))
    )
    assert_frequencies(goals[batch["action"] == 102], [103, 104, 105, 999], [1, 1, 1, 1])
    assert_frequencies(goals[batch["action"] == 204], [205, 999], [3, 1])
    assert_same(contents(buffer), before)


def test_final_goals_with_termination_in_parallel_batches(buffer):
    hindsight = sr.Hindsight(
        gap, strategy="final", probability=1, terminated_fn=lambda a, d, _: a == d
    )
    (batch,) = buffer.batches(200, sample_parallelism=2, count=1, gamma=0.5, hindsight=hindsight)
    assert_same(batch["obs"]["desired_goal"], batch["action"] // 100 * 100 + 5)
    assert_same(batch["terminated"], batch["action"] % 100 == 4)
    assert_same(batch["discount"], np.float32(0.5 * ~batch["terminated"]))


def test_refusals(buffer, make):
    with pytest.raises(ValueError, match="single steps only"):
        buffer.sample(1, n_step=2, gamma=1, hindsight=sr.Hindsight(gap))
    with pytest.raises(ValueError, match="achieved_goal"):
        make().sample(1, hindsight=sr.Hindsight(gap))
    with pytest.raises(ValueError, match="reward_fn's result: expected shape"):
        buffer.sample(9, hindsight=sr.Hindsight(lambda *_: 0.0, probability=1))
    with pytest.raises(ValueError, match="strategy"):
        sr.Hindsight(gap, strategy="episode")
