"""Recording noisy Meta-World demonstrations as a LeRobot dataset, with their true outcomes.

It runs in a venv of its own: python simulator.py TASK FOLDER EPISODES SEED
"""

import json
import os
import sys
from pathlib import Path

os.environ["MUJOCO_GL"] = "osmesa"

import av
import metaworld
import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from metaworld.policies import ENV_POLICY_MAP

FPS, SIZE, CAMERAS = 20, 160, {"corner": "corner4", "wrist": "gripperPOV"}
KINDS = ("clean", "clean", "idle start", "miss", "slip")
DATA = "data/chunk-000/episode_{episode_index:06d}.parquet"
VIDEO = "videos/chunk-000/{video_key}/episode_{episode_index:06d}.mp4"


def demonstrate(env, expert, kind, random):
    """Yield each step's robot state, action and success. Lengths tell nothing of the outcome."""
    observation, _ = env.reset()
    mujoco.mj_forward(env.model, env.data)
    idle = random.integers(15, 30) if kind == "idle start" else 0
    angle, slips_at = random.uniform(0, 2 * np.pi), random.uniform(0.3, 0.6)
    offset = 0.09 * np.array([np.cos(angle), np.sin(angle), 0]) * (kind == "miss")
    start, has_slipped, info = observation[4:7].copy(), False, {"success": 0}
    for step in range(random.integers(125, 150)):
        seen = observation.copy()
        seen[4:7] += offset
        action = np.clip(expert.get_action(seen), -1, 1) * (step >= idle)
        way = np.linalg.norm(observation[4:7] - start) / np.linalg.norm(observation[-3:] - start)
        if has_slipped := has_slipped or (kind == "slip" and way > slips_at):
            action = np.array([0, 0, 0.3 * (observation[2] < 0.25), -1])
        yield observation[:4], action, bool(info["success"])
        noise = random.normal(0, 0.1, 4) * (step >= idle)
        observation, _, _, _, info = env.step(np.clip(action + noise, -1, 1))


def record(task, folder, episodes, seed):
    benchmark, random = metaworld.MT1(task, seed=seed), np.random.default_rng(seed)
    env, expert = benchmark.train_classes[task](), ENV_POLICY_MAP[task]()
    env.model.vis.quality.offsamples = 0
    renderer, listed, outcomes = mujoco.Renderer(env.model, SIZE, SIZE), [], []
    for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
        renderer.scene.flags[flag] = False
    for index in range(episodes):
        env.set_task(benchmark.train_tasks[index % len(benchmark.train_tasks)])
        rows, pictures = [], {name: [] for name in CAMERAS}
        for state, action, success in demonstrate(env, expert, KINDS[index % 5], random):  # noqa: B007
            rows.append({"observation.state": state.tolist(), "action": action.tolist()})
            for name, camera in CAMERAS.items():
                renderer.update_scene(env.data, camera)
                pictures[name].append(renderer.render())
        for name, frames in pictures.items():
            key = f"observation.images.{name}"
            write_video(new_file(folder, VIDEO.format(video_key=key, episode_index=index)), frames)
        rows = [row | {"episode_index": index, "task_index": 0} for row in rows]
        pq.write_table(
            pa.Table.from_pylist(rows), new_file(folder, DATA.format(episode_index=index))
        )
        listed.append({"episode_index": index, "tasks": [task], "length": len(rows)})
        outcomes.append({"episode_id": f"{folder.name}/{index}", "score": 5 if success else 1})
    signal = {"dtype": "float32", "shape": [4], "names": ["x", "y", "z", "gripper"]}
    features = {f"observation.images.{name}": {"dtype": "video"} for name in CAMERAS}
    features |= {"observation.state": signal, "action": signal}
    info = {"codebase_version": "v2.1", "fps": FPS, "chunks_size": 1000, "features": features}
    for name, lines in {
        "meta/info.json": [info | {"data_path": DATA, "video_path": VIDEO}],
        "meta/tasks.jsonl": [{"task_index": 0, "task": task}],
        "meta/episodes.jsonl": listed,
        "outcomes.jsonl": outcomes,
    }.items():
        new_file(folder, name).write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def new_file(folder, name):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    return path


def write_video(path, frames):
    with av.open(path, "w") as file:
        stream = file.add_stream("h264", FPS, {"preset": "veryfast", "g": "10"})
        stream.width = stream.height = SIZE
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        file.mux(stream.encode(None))


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
