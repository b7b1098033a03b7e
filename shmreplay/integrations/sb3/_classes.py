"""The asynchronous classes of SB3's own algorithms, and of any other that is off-policy."""

from __future__ import annotations

from typing import Any

from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from shmreplay.errors import InputError
from shmreplay.integrations.sb3._asynchronous import Asynchronous, refuse_own_storing


class AsyncSAC(Asynchronous, SAC):
    """SB3's `SAC`, with worker processes that step the envs while the model trains.

    Call `learn` under `if __name__ == "__main__":`, since the workers import your script. They act
    on the CPU, whatever the model's device.

    Args:
        policy: The policy's class, or its name, such as "MlpPolicy".
        env: The id of an env, or a function that makes one env. Each worker makes its own.
        *args: The further arguments of `SAC`.
        workers: How many worker processes to start.
        envs_per_worker: How many envs each worker steps side by side.
        max_lead: How many steps the workers may be ahead of `num_timesteps`, and at least one for
            each env. By default two rollouts of `train_freq` or 64, whichever is more, plus four
            for each env.
        normalize: True to normalize observations and rewards, or a dict of `VecNormalize`'s
            keywords. The statistics are saved with the model.
        **kwargs: The keywords of `SAC`. Its `replay_buffer_kwargs` takes `hindsight`, `alpha`,
            `beta`, and the options of `SharedReplayBuffer`, such as `frame_stack`.

    Raises:
        InputError: `env` is an instance of an env or a `VecEnv`, or an option is refused.
    """


class AsyncTD3(Asynchronous, TD3):
    """SB3's `TD3`, with worker processes that step the envs while the model trains.

    Call `learn` under `if __name__ == "__main__":`, since the workers import your script. They act
    on the CPU, whatever the model's device.

    Args:
        policy: The policy's class, or its name, such as "MlpPolicy".
        env: The id of an env, or a function that makes one env. Each worker makes its own.
        *args: The further arguments of `TD3`.
        workers: How many worker processes to start.
        envs_per_worker: How many envs each worker steps side by side.
        max_lead: How many steps the workers may be ahead of `num_timesteps`, and at least one for
            each env. By default two rollouts of `train_freq` or 64, whichever is more, plus four
            for each env.
        normalize: True to normalize observations and rewards, or a dict of `VecNormalize`'s
            keywords. The statistics are saved with the model.
        **kwargs: The keywords of `TD3`. Its `replay_buffer_kwargs` takes `hindsight`, `alpha`,
            `beta`, and the options of `SharedReplayBuffer`, such as `frame_stack`.

    Raises:
        InputError: `env` is an instance of an env or a `VecEnv`, or an option is refused.
    """


class AsyncDQN(Asynchronous, DQN):
    """SB3's `DQN`, with worker processes that step the envs while the model trains.

    Call `learn` under `if __name__ == "__main__":`, since the workers import your script. They act
    on the CPU, whatever the model's device.

    Args:
        policy: The policy's class, or its name, such as "MlpPolicy".
        env: The id of an env, or a function that makes one env. Each worker makes its own.
        *args: The further arguments of `DQN`.
        workers: How many worker processes to start.
        envs_per_worker: How many envs each worker steps side by side.
        max_lead: How many steps the workers may be ahead of `num_timesteps`, and at least one for
            each env. By default two rollouts of `train_freq` or 64, whichever is more, plus four
            for each env.
        normalize: True to normalize observations and rewards, or a dict of `VecNormalize`'s
            keywords. The statistics are saved with the model.
        **kwargs: The keywords of `DQN`. Its `replay_buffer_kwargs` takes `hindsight`, `alpha`,
            `beta`, and the options of `SharedReplayBuffer`, such as `frame_stack`.

    Raises:
        InputError: `env` is an instance of an env or a `VecEnv`, or an option is refused.
    """


_made: dict[type, type[Asynchronous]] = {SAC: AsyncSAC, TD3: AsyncTD3, DQN: AsyncDQN}


def make_async(algorithm: type[OffPolicyAlgorithm]) -> type[Any]:
    """Make an asynchronous subclass of an off-policy algorithm, such as sb3-contrib's `TQC`.

    Args:
        algorithm: A subclass of SB3's `OffPolicyAlgorithm`.

    Returns:
        A subclass whose `env` is an id or a function, and that also takes `workers`,
        `envs_per_worker`, `max_lead` and `normalize`. It refuses `alpha`, unless its `train` is
        that of SAC, TD3 or DQN.

    Raises:
        InputError: The class is not off-policy, or collects or stores steps in a way of its own.
    """
    if not isinstance(algorithm, type) or not issubclass(algorithm, OffPolicyAlgorithm):
        raise InputError(
            f"expected an off-policy class of SB3, got {algorithm!r}. An on-policy one, such as "
            "PPO, needs steps from its newest weights, so it cannot collect while it trains"
        )
    if issubclass(algorithm, Asynchronous):
        return algorithm
    refuse_own_storing(algorithm)
    if algorithm.collect_rollouts is not OffPolicyAlgorithm.collect_rollouts:
        raise InputError(f"{algorithm.__name__} overrides collect_rollouts, which workers replace")
    if algorithm not in _made:
        name = f"Async{algorithm.__name__}"
        namespace = {"__module__": __name__, "__doc__": f"{algorithm.__name__} with workers."}
        _made[algorithm] = type(name, (Asynchronous, algorithm), namespace)
    return _made[algorithm]
