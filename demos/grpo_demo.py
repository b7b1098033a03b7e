"""Asynchronous GRPO: distilgpt2 learns to end a sentence in six words, with a number among them.

Generators write each group of completions as one row of a bounded queue. The learner takes groups,
trains the model's last block, and publishes that in bfloat16. An eighth of the way through it kills
a generator, and goes on. Needs the `torch` extra and transformers.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # each process has a core at most

import argparse
import contextlib
import sys
import time

import multiprocess
import numpy as np
import torch
import transformers

import shmreplay as sr
from shmreplay.integrations.torch import pull_state_dict

PROMPTS = ["Yesterday we saw", "The shop sold", "She has written", "On the table there were"]
GROUP, MOST_TOKENS, WORDS, CLIP = 8, 10, 6, 0.3
FIELDS = {
    "prompt": str,
    "tokens": sr.Ragged(np.int32),  # of all the group's completions, end to end
    "log_probs": sr.Ragged(np.float32),
    "lengths": np.dtype((np.int32, GROUP)),
    "version": np.int64,
}


def reward(text: str) -> float:
    finished = text.endswith(".")
    brevity = max(0, 1 - abs(len(text.split()) - WORDS) / WORDS)
    return (any(map(str.isdigit, text)) + finished + finished * brevity) / 3


def load(name: str):
    """The tokenizer, the model, and its one part that is trained."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval().requires_grad_(False)
    return transformers.AutoTokenizer.from_pretrained(name), model, model.transformer.h[-1]


def halved(block: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor.bfloat16() for name, tensor in block.state_dict().items()}


def complete(model, prompt: list[int], stop: int) -> tuple[torch.Tensor, ...]:
    """A group's tokens, their log-probabilities, and a mask that ends after each first `stop`."""
    tokens, cache, steps = torch.tensor([prompt] * GROUP), None, []
    going = torch.ones(GROUP, 1, dtype=torch.bool)
    while going.any() and len(steps) < MOST_TOKENS:
        output = model(tokens, cache, logits_to_keep=1)
        log_probs, cache = output.logits[:, -1].log_softmax(-1), output.past_key_values
        tokens = torch.multinomial(log_probs.exp(), 1)
        steps.append((tokens, log_probs.gather(1, tokens), going))
        going = going & (tokens != stop)
    return tuple(torch.cat(parts, 1) for parts in zip(*steps, strict=True))


def generate(queue: sr.Table, weights: sr.SharedWeights, name: str, seed: int) -> None:
    tokenizer, model, block = load(name)
    random, (stop,) = np.random.default_rng(seed), tokenizer.encode(".")
    torch.manual_seed(seed)
    with contextlib.suppress(sr.errors.ClosedError, KeyboardInterrupt), queue.writer() as writer:
        while True:
            pull_state_dict(weights, block)
            prompt = random.choice(PROMPTS)
            tokens, log_probs, mask = complete(model, tokenizer.encode(prompt), stop)
            row = {"tokens": tokens[mask], "log_probs": log_probs[mask], "lengths": mask.sum(1)}
            writer.add(row | {"prompt": prompt, "version": weights.pulled_version})


def loss_of(model, tokenizer, rows: dict, row: int) -> tuple[torch.Tensor, np.ndarray, list[str]]:
    """One group's clipped loss, its rewards and its texts."""
    bounds = np.append(0, rows["lengths"][row].cumsum())
    completions = sr.RaggedArray(rows["tokens"][row], bounds)
    texts = [tokenizer.decode(completion) for completion in completions]
    rewards = np.float32(list(map(reward, texts)))
    advantages = torch.tensor((rewards - rewards.mean()) / (rewards.std() + 1e-4))

    tokens, mask = map(torch.from_numpy, completions.padded())
    prompt = torch.tensor([tokenizer.encode(rows["prompt"][row])] * GROUP)
    states = model.transformer(torch.cat([prompt, tokens[:, :-1]], 1)).last_hidden_state
    logits = model.lm_head(states[:, prompt.shape[1] - 1 :][mask])
    log_probs = -torch.nn.functional.cross_entropy(logits, tokens[mask].long(), reduction="none")
    ratios = (log_probs - torch.from_numpy(rows["log_probs"][row])).exp()
    gains = advantages[:, None].expand_as(mask)[mask]
    loss = -torch.minimum(ratios * gains, ratios.clamp(1 - CLIP, 1 + CLIP) * gains).mean()
    return loss, rewards, texts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--generators", type=int, default=2, help="one is killed, if several")
    parser.add_argument("--updates", type=int, default=160, help="each takes one group")
    parser.add_argument("--gain", type=float, default=0.3, help="in mean reward, to succeed")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2, or its folder")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    tokenizer, model, block = load(args.model)
    optimizer = torch.optim.Adam(block.requires_grad_().parameters(), 2e-4)
    means, start, eighth = [], time.perf_counter(), max(1, args.updates // 8)
    with (
        sr.Table(args.generators, FIELDS, heap_bytes=1 << 16) as queue,
        sr.SharedWeights(halved(block), max_publishers=1) as weights,
        queue.cursor(group="learners", lossless=True) as cursor,
    ):
        generators = [
            multiprocess.get_context("spawn").Process(
                target=generate, args=(queue, weights, args.model, 100 * args.seed + n), daemon=True
            )
            for n in range(args.generators)
        ]
        for generator in generators:
            generator.start()
        for update in range(1, args.updates + 1):
            rows = cursor.take(1, timeout=300)
            loss, rewards, texts = loss_of(model, tokenizer, rows, 0)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            lag = weights.publish(halved(block)) - 1 - rows["version"][0]
            means.append(rewards.mean())
            if update % 10 == 0:
                print(
                    f"{time.perf_counter() - start:4.0f} s  reward {np.mean(means[-10:]):.2f}  "
                    f"{lag} versions old  {rows['prompt'][0] + texts[0]!r}",
                    flush=True,
                )
            if update == eighth and len(generators) > 1:
                generators[0].kill()
                print("A generator has been killed")
        for generator in generators:
            generator.terminate()

    first, last = np.mean(means[:eighth]), np.mean(means[-2 * eighth :])
    print(f"Mean reward: {first:.2f} in the first eighth, and {last:.2f} in the last quarter")
    good = last >= first + args.gain
    print("The reward rose" if good else "The reward did not rise enough")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
