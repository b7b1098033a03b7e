"""Asynchronous GRPO as a pipeline: distilgpt2 learns to go on cheerfully from a gloomy start.

    learner -> prompts -> generators -> completions -> scorers -> scored -> learner

Each stage takes a row, adds its result to the next table, and only then acknowledges the row. So a
kill loses no prompt, though one may be done twice. The scorers run a sentiment classifier, and the
learner publishes only a LoRA adapter. Needs the `torch` extra and transformers.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # each process has a core at most

import argparse
import contextlib
import json
import sys
import time

import multiprocess
import numpy as np
import torch
import transformers

import shmreplay as sr
from shmreplay.integrations.torch import pull_state_dict

PROMPTS = ["The film was long and", "I waited for hours, and", "After the storm,", "The soup was"]
GROUP, TOKENS, RANK, CLIP = 8, 10, 8, 0.3  # completions of a prompt; tokens of each
PROMPT = {"number": np.int64, "prompt": str}
COMPLETIONS = PROMPT | {
    "tokens": np.dtype((np.int64, (GROUP, TOKENS))),
    "log_probs": np.dtype((np.float32, (GROUP, TOKENS))),
    "texts": str,  # a list, as JSON
}
SCORED = COMPLETIONS | {"scores": np.dtype((np.float32, GROUP))}
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class LoRA(torch.nn.Module):
    """A frozen layer of GPT-2, plus a product of two thin matrices that is trained."""

    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        inputs, outputs = layer.weight.shape
        self.layer = layer
        self.lora_down = torch.nn.Parameter(torch.randn(inputs, RANK) / inputs**0.5)
        self.lora_up = torch.nn.Parameter(torch.zeros(RANK, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x) + x @ self.lora_down @ self.lora_up


def load_policy(name: str):
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval().requires_grad_(False)
    for block in model.transformer.h[-3:]:
        block.attn.c_attn, block.mlp.c_proj = LoRA(block.attn.c_attn), LoRA(block.mlp.c_proj)
    return transformers.AutoTokenizer.from_pretrained(name), model


def make_generator(name: str, weights: sr.SharedWeights):
    tokenizer, model = load_policy(name)

    def generate(row: dict) -> dict:
        pull_state_dict(weights, model, strict=False)  # the model's other weights stay as they are
        tokens, cache, steps = torch.tensor([tokenizer.encode(row["prompt"])] * GROUP), None, []
        for _ in range(TOKENS):
            output = model(tokens, cache, logits_to_keep=1)
            log_probs, cache = output.logits[:, -1].log_softmax(-1), output.past_key_values
            tokens = torch.multinomial(log_probs.exp(), 1)
            steps.append((tokens, log_probs.gather(1, tokens)))
        tokens, log_probs = (torch.cat(parts, 1) for parts in zip(*steps, strict=True))
        texts = json.dumps([row["prompt"] + text for text in tokenizer.batch_decode(tokens)])
        return {"tokens": tokens, "log_probs": log_probs, "texts": texts}

    return generate


def make_scorer(name: str):
    classify = transformers.pipeline("text-classification", name, top_k=None, device="cpu")

    def score(row: dict) -> dict:
        answers = classify(json.loads(row["texts"]), batch_size=GROUP)
        chances = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
        return {"scores": [chance["POSITIVE"] for chance in chances]}

    return score


def take_row(cursor: sr.Cursor, timeout: float | None = None) -> tuple[int, dict]:
    """The id and the values of one row."""
    row = {key: column[0] for key, column in cursor.take(1, timeout).items()}
    return row.pop("ids"), row


def run_stage(source: sr.Table, target: sr.Table, make_work, seed: int) -> None:
    work = make_work()
    torch.manual_seed(seed)
    with (
        contextlib.suppress(sr.errors.ClosedError, KeyboardInterrupt),
        torch.no_grad(),
        source.cursor(group="next stage", ack=True) as cursor,
        target.writer() as writer,
    ):
        while True:
            row_id, row = take_row(cursor)
            writer.add(row | work(row))
            cursor.ack(row_id)


def loss_of(model, tokenizer, row: dict) -> torch.Tensor:
    """GRPO's clipped loss. A completion's advantage is its score beside the others of its group."""
    tokens, scores = torch.from_numpy(row["tokens"]), torch.from_numpy(row["scores"])
    prompt = torch.tensor([tokenizer.encode(row["prompt"])] * GROUP)
    logits = model(torch.cat([prompt, tokens[:, :-1]], 1), logits_to_keep=TOKENS).logits
    log_probs = logits.log_softmax(-1).gather(2, tokens[..., None])[..., 0]
    ratios = (log_probs - torch.from_numpy(row["log_probs"])).exp()
    gains = ((scores - scores.mean()) / (scores.std() + 0.05))[:, None]
    return -torch.minimum(ratios * gains, ratios.clamp(1 - CLIP, 1 + CLIP) * gains).mean()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--generators", type=int, default=1)
    parser.add_argument("--scorers", type=int, default=1)
    parser.add_argument("--prompts", type=int, default=80, help="each gives one update")
    parser.add_argument("--gain", type=float, default=0.25, help="in mean score, to succeed")
    parser.add_argument("--kill", action="store_true", help="kill and restart workers at random")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2, or its folder")
    parser.add_argument(
        "--classifier", default="distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    torch.manual_seed(args.seed)
    random, (tokenizer, model) = np.random.default_rng(args.seed), load_policy(args.model)
    adapter = {name: weight for name, weight in model.named_parameters() if "lora" in name}
    optimizer = torch.optim.Adam(adapter.values(), 3e-3)
    in_flight = args.generators + args.scorers + 1  # more would make the completions staler
    with (
        sr.Table(args.prompts, PROMPT, heap_bytes=1024 * (args.prompts + 4)) as prompts,
        sr.Table(64, COMPLETIONS, heap_bytes=1 << 20) as completions,
        sr.Table(64, SCORED, heap_bytes=1 << 20) as scored,
        sr.SharedWeights(adapter) as weights,
    ):
        for table in (
            prompts,
            completions,
        ):  # so that no row is overwritten before its stage starts
            table.cursor(group="next stage", ack=True).close()
        cursor, writer = scored.cursor(group="learner", ack=True), prompts.writer()
        generator = prompts, completions, lambda: make_generator(args.model, weights)
        scorer = completions, scored, lambda: make_scorer(args.classifier)
        stages = [generator] * args.generators + [scorer] * args.scorers

        def start(stage: tuple):
            arguments = (*stage, random.integers(2**32))
            spawn = multiprocess.get_context("spawn")
            process = spawn.Process(target=run_stage, args=arguments, daemon=True)
            process.start()
            return process

        workers, scores, kills, repeats = [start(stage) for stage in stages], {}, 0, 0
        began, next_kill = time.perf_counter(), random.integers(1, 8)
        while len(scores) < args.prompts:
            for number in range(prompts.added, min(len(scores) + in_flight, args.prompts)):
                writer.add({"number": number, "prompt": PROMPTS[number % len(PROMPTS)]})
            row_id, row = take_row(cursor, timeout=300)  # a lost prompt would end here
            if row["number"] in scores:
                repeats += 1
            else:
                scores[row["number"]] = row["scores"].mean()
                optimizer.zero_grad()
                loss_of(model, tokenizer, row).backward()
                optimizer.step()
                weights.publish(adapter)
                if len(scores) % 10 == 0:
                    recent, seconds = list(scores.values())[-10:], time.perf_counter() - began
                    text = json.loads(row["texts"])[0]
                    print(f"{seconds:4.0f} s  score {np.mean(recent):.2f}  {text!r}", flush=True)
            cursor.ack(row_id)
            if args.kill and len(scores) >= next_kill:
                victim = random.integers(len(workers))
                workers[victim].kill()
                workers[victim] = start(stages[victim])
                kills, next_kill = kills + 1, next_kill + random.integers(5, 20)
        for worker in workers:
            worker.terminate()

    assert sorted(scores) == list(range(args.prompts))
    print(f"All {len(scores)} prompts were scored, {repeats} of them twice. Kills: {kills}")
    means, quarter = list(scores.values()), max(1, args.prompts // 4)
    first, last = np.mean(means[: max(1, quarter // 2)]), np.mean(means[-quarter:])
    print(f"Mean score: {first:.2f} in the first eighth, and {last:.2f} in the last quarter")
    good = last >= first + args.gain
    print("The score rose" if good else "The score did not rise enough")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
