"""Steps, episodes and gradient steps are counted as SB3 counts them with one env."""

import csv
import functools

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers.support import contents, need

from .common import Counting, Each, Steps, callbacks, ours, sb3, small, torch

slow = pytest.mark.slow


def discrete():
    return Counting(discrete=True)


@pytest.mark.parametrize(
    ("workers", "envs", "lead"),
    [(1, 1, 1), pytest.param(2, 3, 6, marks=slow), pytest.param(2, 1, 40, marks=slow)],
)
def test_each_step_is_counted_once_and_within_the_lead(workers, envs, lead):
    options = {"train_freq": 7, "gradient_steps": 2, "target_update_interval": 10}
    plain = small(sb3.DQN, discrete(), **options)
    model = small(
        ours.AsyncDQN, discrete, workers=workers, envs_per_worker=envs, max_lead=lead, **options
    )
    shared, seen = model.replay_buffer.shared, []

    def note(callback):
        assert 0 <= shared.added - callback.num_timesteps <= lead
        step = callback.locals
        seen.append((step["rewards"].item(), step["dones"].item(), *step["infos"]))

    for first in (True, False):
        plain.learn(150, reset_num_timesteps=first)
        model.learn(150, Each(note), reset_num_timesteps=first)
        for name in ("num_timesteps", "_n_updates", "_n_calls", "exploration_rate", "n_envs"):
            assert getattr(model, name) == getattr(plain, name)
        with pytest.raises(sr.errors.WaitTimeoutError):  # nobody steps outside `learn`
            shared.wait_for(len(shared) + 1, timeout=0.1)
    assert len(seen) == model.num_timesteps == 308
    ahead = [step.reward for step, _ in model._collector._ahead]
    rows = contents(shared)
    assert sorted([reward for reward, _, _ in seen] + ahead) == sorted(rows["reward"])
    ends = [info for _, done, info in seen if done]
    assert all(done == (reward == 5) == ("episode" in info) for reward, done, info in seen)
    assert {key for _, _, info in seen for key in info} == {
        *("episode", "is_success", "TimeLimit.truncated")
    }
    assert all(info["is_success"] != info["TimeLimit.truncated"] for info in ends)
    assert list(model.ep_info_buffer) == [info["episode"] for info in ends]
    assert list(model.ep_success_buffer) == [info["is_success"] for info in ends]
    assert {(info["r"], info["l"]) for info in model.ep_info_buffer} == {(15, 5)}
    assert (rows["next_obs"][:, 1] == rows["action"]).all()
    assert model.get_env().get_attr("t") == [0]
    assert len(set(rows["obs"][:, 2])) in range(envs, workers * envs + 1, envs)


@slow
def test_a_train_freq_in_episodes_counts_the_ends_of_all_envs():
    rounds = []

    class Noting(ours.AsyncTD3):
        def train(self, gradient_steps, batch_size):
            rounds.append((self._episode_num, self.num_timesteps, gradient_steps))

    options = {"train_freq": (2, "episode"), "gradient_steps": -1, "learning_starts": 0}
    model = small(Noting, Counting, envs_per_worker=3, **options).learn(100)
    episodes, steps, gradient_steps = np.array(rounds).T
    assert episodes.tolist() == list(range(2, 2 * len(rounds) + 1, 2))
    assert gradient_steps.cumsum().tolist() == steps.tolist()

    model.learn(10)  # a new run, which leaves out the steps that were ahead
    assert model._episode_num == len(model.ep_info_buffer) > 0 and model.num_timesteps < 30


@slow
def test_sb3s_callbacks_logger_and_progress_bar_work(tmp_path):
    need("rich")
    events = need("tensorboard.backend.event_processing.event_accumulator")
    logger = need("stable_baselines3.common.logger")
    monitor = need("stable_baselines3.common.monitor")
    model = small(ours.AsyncSAC, lambda: Steps(Counting()), tensorboard_log=str(tmp_path / "tb"))
    evaluation = callbacks.EvalCallback(
        monitor.Monitor(Steps(Counting())), eval_freq=30, best_model_save_path=tmp_path, verbose=0
    )
    checkpoints = callbacks.CheckpointCallback(50, tmp_path, save_replay_buffer=True)
    model.learn(100, [evaluation, checkpoints], progress_bar=True)
    assert evaluation.last_mean_reward == 15
    assert sb3.SAC.load(tmp_path / "best_model").num_timesteps == 30
    resumed = ours.AsyncSAC.load(tmp_path / "rl_model_50_steps")
    resumed.load_replay_buffer(tmp_path / "rl_model_replay_buffer_50_steps.pkl")
    assert resumed.num_timesteps == 50 <= resumed.replay_buffer.size()
    tags = events.EventAccumulator(str(tmp_path / "tb/SAC_1")).Reload().Tags()["scalars"]
    assert {"rollout/success_rate", "train/critic_loss", "eval/mean_reward"} < set(tags)

    model.set_logger(logger.configure(str(tmp_path), ["csv"]))
    model.learn(10_000, callbacks.StopTrainingOnMaxEpisodes(12), log_interval=1)
    assert model._episode_num == len(model.ep_info_buffer) == 12
    with open(tmp_path / "progress.csv") as file:
        rows = list(csv.DictReader(file))
    for key in ("time/learner_waiting", "time/workers_waiting"):
        assert len(rows) == 12 and all(0 <= float(row[key]) <= 1 for row in rows)

    enough = callbacks.StopTrainingOnRewardThreshold(15)
    model.learn(10_000, callbacks.EvalCallback(model.get_env(), enough, eval_freq=9, verbose=0))
    assert model.num_timesteps == 9


@slow
def test_the_side_that_is_held_up_is_the_one_that_waits():
    """A lead of one step makes each side wait for all of the other's work."""
    model = small(ours.AsyncDQN, discrete, max_lead=1, learning_starts=1000).learn(10)
    shared = model.replay_buffer.shared

    def hold_the_worker_up(callback):
        if callback.n_calls == 1:
            model._collector.take_figures()
        with pytest.raises(sr.errors.WaitTimeoutError):
            shared.wait_for(len(shared) + 2, timeout=0.2)

    model.learn(5, Each(hold_the_worker_up), log_interval=None)
    figures = model._collector.take_figures()
    assert figures["time/workers_waiting"] > 0.5 > figures["time/learner_waiting"]


@slow
def test_the_learner_leaves_the_workers_their_cores(monkeypatch):
    monkeypatch.setattr("shmreplay._os.system.usable_cores", lambda: 4)
    before, during = torch.get_num_threads(), set()
    torch.set_num_threads(4)
    try:
        model = small(ours.AsyncDQN, functools.partial(Counting, True))
        model.learn(4, Each(lambda _: during.add(torch.get_num_threads())))
        assert (during, torch.get_num_threads()) == ({3}, 4)
    finally:
        torch.set_num_threads(before)
