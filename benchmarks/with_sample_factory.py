"""Sample Factory's sampler on CartPole, for inference.py, which runs it with another interpreter.

Each line of input is a number of steps to take. The answer is a line "steps N".
"""

import sys
import tempfile

import gymnasium as gym
from sample_factory.algo.sampling.simplified_sampling_api import SyncSamplingAPI
from sample_factory.algo.utils.env_info import obtain_env_info_in_a_separate_process
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args, preprocess_cfg
from sample_factory.envs.env_utils import register_env


def make_env(name, cfg=None, env_config=None, render_mode=None):
    return gym.make(name)


def main(workers: str, envs: str, folder: str) -> None:
    register_env("CartPole-v1", make_env)
    options = f"""
        --env=CartPole-v1 --device=cpu --train_dir={folder}
        --num_workers={workers} --num_envs_per_worker={envs} --worker_num_splits=1
        --batched_sampling=True --use_rnn=False --normalize_input=False --normalize_returns=False
        --encoder_mlp_layers 64 64 --nonlinearity=tanh --decorrelate_envs_on_one_worker=False
        --decorrelate_experience_max_seconds=0 --set_workers_cpu_affinity=False
    """.split()
    cfg = parse_full_cfg(parse_sf_args(options)[0], options)
    info = obtain_env_info_in_a_separate_process(cfg)
    preprocess_cfg(cfg, info)
    sampler = SyncSamplingAPI(cfg, info)
    sampler.traj_queue.maxsize = 1  # so that it cannot collect far ahead of the count
    sampler.start()
    for line in sys.stdin:
        steps = 0
        while steps < int(line):
            steps += sampler.get_trajectories_sync()["rewards"].numel()
        print("steps", steps, flush=True)
    sampler.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*sys.argv[1:], scratch)
