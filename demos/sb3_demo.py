"""Stable-Baselines3's SAC on Pendulum, with two workers that step the envs while it trains.

A plain SB3 script would import `SAC` from stable_baselines3, and give it no `workers`.
"""

import argparse

from stable_baselines3.common.evaluation import evaluate_policy

from shmreplay.integrations.sb3 import AsyncSAC

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--save", metavar="PATH", help="where to save the trained model")
    args = parser.parse_args()

    model = AsyncSAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=0, verbose=1, workers=2)
    model.learn(args.steps)
    if args.save:
        model.save(args.save)

    mean, spread = evaluate_policy(model, model.get_env(), n_eval_episodes=20)
    print(f"mean return after {model.num_timesteps:,} steps: {mean:.0f} ± {spread:.0f}")
