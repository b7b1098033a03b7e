"""Priorities and hindsight."""

import itertools

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers.support import assert_frequencies, contents, need

from .common import ours, sb3, small, torch

F = torch.nn.functional


def filled(kind, env, **options):
    """A model with 30 random steps of unequal priority, and no workers."""
    model = small(kind, env, batch_size=64, learning_rate=0, tau=0, **options)
    model.set_logger(need("stable_baselines3.common.logger").Logger(None, []))
    random, spaces = np.random.default_rng(0), (model.observation_space, model.action_space)
    for obs, next_obs in itertools.pairwise(random.normal(size=(31, *spaces[0].shape))):
        action = spaces[1].sample() // 2
        model.replay_buffer.add(obs, next_obs, action, random.normal(0, 2), False, [{}])
    model.replay_buffer.shared.update_priorities(np.arange(30), random.uniform(0.1, 5, 30))
    return model


@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("AsyncSAC", "Pendulum-v1", {}),
        ("AsyncTD3", "Pendulum-v1", {}),
        ("AsyncDQN", "CartPole-v1", {"max_grad_norm": 1e9}),
    ],
)
def test_prioritized_gradients_equal_those_of_a_loss_weighted_by_hand(name, env, options):
    """With gamma 0 the target is the reward, so the TD error is known."""
    buffer_options = {"alpha": 1, "beta": lambda remaining: 1 - remaining}
    kind = getattr(ours, name)
    model = filled(kind, env, gamma=0, replay_buffer_kwargs=buffer_options, **options)
    model._current_progress_remaining = 0.25
    shared, is_dqn = model.replay_buffer.shared, name == "AsyncDQN"
    critic = model.q_net if is_dqn else model.critic
    priorities = np.random.default_rng(1).uniform(0.1, 5, 30)
    shared.update_priorities(np.arange(30), priorities)
    drawn, gradients, sample = [], [], shared.sample
    shared.sample = lambda *a, **k: drawn.append(sample(*a, **k)) or drawn[-1]
    optimizer = model.policy.optimizer if is_dqn else critic.optimizer
    optimizer.register_step_pre_hook(
        lambda *_: gradients.extend(p.grad.clone() for p in critic.parameters())
    )
    model.train(gradient_steps=1, batch_size=64)

    ((batch,), obs) = drawn, torch.tensor(drawn[0]["obs"])
    action, target = torch.tensor(batch["action"]), torch.tensor(batch["reward"])[:, None]
    weights = torch.tensor(batch["weights"])[:, None]
    ratio = batch["weights"] * priorities[batch["ids"]] ** 0.75
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-4)
    if is_dqn:
        q = critic(obs).gather(1, action[:, None])
        loss = (weights * F.smooth_l1_loss(q, target, reduction="none")).mean()
        errors = (q - target).abs().clamp(max=1)
    else:
        q_values = critic(obs, action)
        loss = sum((weights * (q - target) ** 2).mean() for q in q_values)
        loss = loss / 2 if name == "AsyncSAC" else loss
        errors = sum((q - target).abs() for q in q_values) / 2
    torch.testing.assert_close(gradients, list(torch.autograd.grad(loss, [*critic.parameters()])))
    priorities[batch["ids"]] = errors.detach().ravel()
    assert_frequencies(sample(100_000)["ids"], np.arange(30), priorities)
    after = sample(1000, beta=1)
    ratio = after["weights"] * priorities[after["ids"]]
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-2)
    assert not critic._forward_hooks


def test_each_gradient_step_updates_its_priorities():
    model = filled(ours.AsyncTD3, "Pendulum-v1", replay_buffer_kwargs={"alpha": 0.6}, n_steps=2)
    before = model.replay_buffer.shared.stats()["priority_updates"]
    model.train(5, 16)
    assert model.replay_buffer.shared.stats()["priority_updates"] == before + 5 * 16


@pytest.mark.slow
def test_a_train_of_ones_own_may_not_pass_over_the_priorities():
    class Own(ours.AsyncDQN):
        def train(self, gradient_steps, batch_size):
            sb3.DQN.train(self, gradient_steps, batch_size)

    with pytest.raises(sr.errors.InputError, match="does not call super"):
        small(Own, "CartPole-v1", replay_buffer_kwargs={"alpha": 0.6}).learn(100)


def bit_flipping(bits):
    return need("stable_baselines3.common.envs").BitFlippingEnv(bits, max_steps=bits)


def hindsight(bits):
    return sr.Hindsight(bit_flipping(bits).compute_reward)


@pytest.mark.slow
def test_hindsight_relabels_the_workers_steps():
    options = {"replay_buffer_kwargs": {"hindsight": hindsight(12), "alpha": 0.5}}
    model = small(ours.AsyncDQN, lambda: bit_flipping(12), "MultiInputPolicy", **options).learn(200)
    batch = model.replay_buffer.sample(500)
    after = batch.next_observations
    reached = (after["achieved_goal"] == after["desired_goal"]).all(1)
    assert (batch.rewards[:, 0] == reached.float() - 1).all() and reached.sum() > 50
    assert (contents(model.replay_buffer.shared)["reward"] == 0).sum() < 5
