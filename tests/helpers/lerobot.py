"""Writing small datasets in LeRobot's layouts. Every frame shows the number of its row."""

import io
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.helpers.support import need

FPS, TASKS = 10, ["push the cube", "räumen, bitte"]
VIDEO, IMAGE = "observation.images.top", "observation.images.wrist"
_NUMBERS = {"timestamp": "float32", "next.reward": "float32", "next.done": "bool"}
_NUMBERS |= dict.fromkeys(["frame_index", "episode_index", "index", "task_index"], "int64")


def picture(index, size=(32, 48)):
    """Eight stripes, which spell the index in binary even after lossy compression."""
    bits = (index >> np.arange(8)) & 1
    stripes = np.repeat(bits, size[1] // 8)[None, :, None] * np.uint8([220, 180, 40])
    return np.broadcast_to(stripes, (*size, 3)).astype(np.uint8)


def indices_in(pictures):
    width = pictures.shape[2] // 8
    bits = pictures[:, pictures.shape[1] // 2, width // 2 :: width, 0] > 110
    return (bits << np.arange(8)).sum(1).tolist()


def write_video(path, pictures, **options):
    """Run as root, the AV1 encoder gives its caller's thread real-time priority, which child
    processes would inherit. So it gets a thread of its own."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_encode, path, pictures, **options).result()


def _encode(path, pictures, codec="libx264", keyframes=7):
    av = need("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, FPS, {"g": str(keyframes)})
        for number, pixels in enumerate(pictures):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


def png(pixels):
    file = io.BytesIO()
    need("PIL.Image").fromarray(pixels).save(file, "png")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def _rows(lengths, with_images):
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    index, steps = np.arange(len(episodes)), np.concatenate([np.arange(n) for n in lengths])
    columns = {
        "observation.state": list(np.float32([index, -index]).T),
        "action": list(np.float32([index + 0.5] * 3).T),
        "next.reward": np.float32(index / 2),
        "next.done": np.append(np.diff(episodes) != 0, True),
        "timestamp": np.float32(steps / FPS),
        "frame_index": steps,
        "episode_index": episodes,
        "index": index,
        "task_index": episodes % 2,
    }
    if with_images:
        columns[IMAGE] = [png(picture(number)) for number in index]
    return need("pandas").DataFrame(columns)


def _save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(path)


def write(root, version, lengths=(5, 30, 1, 12), cameras=(VIDEO, IMAGE), draw=picture, **video):
    rows = _rows(lengths, IMAGE in cameras)
    features = {name: {"dtype": kind, "shape": [1]} for name, kind in _NUMBERS.items()}
    features["observation.state"] = {"dtype": "float32", "shape": [2]}
    features["action"] = {"dtype": "float32", "shape": [3]}
    for name in cameras:  # with the channels first, as many datasets declare them
        features[name] = {"dtype": "image" if name == IMAGE else "video", "shape": [3, 32, 48]}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 3, "features": features}
    (root / "meta").mkdir(parents=True)
    layout = _write_version_2 if version == "v2.1" else _write_version_3
    for place, part in layout(root, info, rows, lengths):
        _save(part.reset_index(drop=True), root / info["data_path"].format(**place))
        for name in set(cameras) - {IMAGE}:
            path = root / info["video_path"].format(video_key=name, **place)
            write_video(path, map(draw, part["index"]), **video)
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def _write_version_2(root, info, rows, lengths):
    folder, file = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
    info["data_path"] = f"data/{folder}/{file}.parquet"
    info["video_path"] = f"videos/{folder}/{{video_key}}/{file}.mp4"
    listed = {
        "tasks": [{"task_index": n, "task": task} for n, task in enumerate(TASKS)],
        "episodes": [{"episode_index": n, "length": length} for n, length in enumerate(lengths)],
    }
    for name, lines in listed.items():
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        (root / f"meta/{name}.jsonl").write_text(text, "utf-8")
    for number, part in rows.groupby("episode_index"):
        yield {"episode_index": number, "episode_chunk": number // 3}, part


def _write_version_3(root, info, rows, lengths):
    """Three episodes to a file."""
    pandas, file = need("pandas"), "chunk-{chunk_index:03d}/file-{file_index:03d}"
    info["data_path"], info["video_path"] = (
        f"data/{file}.parquet",
        f"videos/{{video_key}}/{file}.mp4",
    )
    _save(pandas.DataFrame({"task_index": [0, 1]}, TASKS), root / "meta/tasks.parquet")
    videos = [name for name, it in info["features"].items() if it["dtype"] == "video"]
    episodes = [{"episode_index": n, "length": length} for n, length in enumerate(lengths)]
    for (n, episode), kind in itertools.product(enumerate(episodes), ["data", *videos]):
        prefix = kind if kind == "data" else f"videos/{kind}"
        episode |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": n // 3}
        if kind != "data":
            episode[f"{prefix}/from_timestamp"] = sum(lengths[n // 3 * 3 : n]) / FPS
    _save(pandas.DataFrame(episodes), root / "meta/episodes/chunk-000/file-000.parquet")
    for number, part in rows.groupby(rows["episode_index"] // 3):
        yield {"chunk_index": 0, "file_index": number}, part
