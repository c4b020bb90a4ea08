"""Meta-World: recording noisy demonstrations as a LeRobot dataset, and rolling out policies.

It runs in a venv of its own:
    python simulator.py record TASK FOLDER EPISODES SEED
    python simulator.py roll-out TASK ROLLOUTS POLICY.npz...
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
KINDS = {"clean": 0.45, "miss": 0.2, "drop": 0.2, "recovery": 0.15}
IDLE_STARTS, PAUSES, MAX_STEPS = 0.4, 0.25, 200
WORLD = [4, 5, 6, 36, 37, 38]
"""Where the object and its goal are in an observation. Policies get these, and Flora does not."""
DATA = "data/chunk-000/episode_{episode_index:06d}.parquet"
VIDEO = "videos/chunk-000/{video_key}/episode_{episode_index:06d}.mp4"


def demonstrate(env, expert, kind, random):
    """Yield each step's observation, action, and what truly happens. Lengths tell nothing."""
    observation, _ = env.reset()
    mujoco.mj_forward(env.model, env.data)
    idle = random.integers(15, 35) * (random.random() < IDLE_STARTS)
    paused_at = idle + random.integers(10, 40)
    pause = range(paused_at, paused_at + random.integers(20, 35) * (random.random() < PAUSES))
    angle, drops_at = random.uniform(0, 2 * np.pi), random.uniform(0.3, 0.6)
    offset = 0.09 * np.array([np.cos(angle), np.sin(angle), 0])
    misses_for = {"miss": MAX_STEPS, "recovery": 30}.get(kind, 0)
    start, has_dropped, info, grip, worked = observation[4:7].copy(), False, {"success": 0}, 0, 0
    for step in range(random.integers(150, 175)):
        seen, is_still = observation.copy(), step < idle or step in pause
        seen[4:7] += offset * (worked < misses_for)
        action = np.clip(expert.get_action(seen), -1, 1)
        way = np.linalg.norm(observation[4:7] - start) / np.linalg.norm(observation[-3:] - start)
        if has_dropped := has_dropped or (kind == "drop" and way > drops_at):
            action = np.array([0, 0, 0.3 * (observation[2] < 0.25), -1])
        action = np.array([0, 0, 0, grip]) if is_still else action
        doing = "idle" if step < idle else "pause" if is_still else "work"
        doing = "mistake" if doing == "work" and (worked < misses_for or has_dropped) else doing
        yield observation, action, {"doing": doing, "way": way, "success": bool(info["success"])}
        grip, worked = action[3], worked + (not is_still)
        noise = random.normal(0, 0.1, 4) * (not is_still)
        observation, _, _, _, info = env.step(np.clip(action + noise, -1, 1))


def demonstrations(env, benchmark, task, episodes, seed):
    random, expert = np.random.default_rng(seed), ENV_POLICY_MAP[task]()
    for index in range(episodes):
        env.set_task(benchmark.train_tasks[index % len(benchmark.train_tasks)])
        kind = str(random.choice(list(KINDS), p=list(KINDS.values())))
        yield kind, demonstrate(env, expert, kind, random)


def roll_out(task, rollouts, policies):
    """Print each policy's share of successes, on goals that no demonstration had."""
    benchmark = metaworld.MT1(task, seed=1000)
    env = benchmark.train_classes[task]()

    def succeeds(policy, goal):
        env.set_task(goal)
        observation, _ = env.reset()
        for _ in range(MAX_STEPS):
            values = (observation[[0, 1, 2, 3, *WORLD]] - policy["mean"]) / policy["spread"]
            for layer in range(3):
                values = policy[f"weights{layer}"] @ values + policy[f"bias{layer}"]
                values = values.clip(0) if layer < 2 else values.clip(-1, 1)
            observation, _, _, _, info = env.step(values)
            if info["success"]:
                return True
        return False

    for policy in (dict(np.load(path)) for path in policies):
        print(np.mean([succeeds(policy, goal) for goal in benchmark.train_tasks[:rollouts]]))


def record(task, folder, episodes, seed):
    benchmark = metaworld.MT1(task, seed=seed)
    env = benchmark.train_classes[task]()
    env.model.vis.quality.offsamples = 0
    renderer, listed, truths = mujoco.Renderer(env.model, SIZE, SIZE), [], []
    for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
        renderer.scene.flags[flag] = False
    for index, (kind, steps) in enumerate(demonstrations(env, benchmark, task, episodes, seed)):
        rows, facts, pictures = [], [], {name: [] for name in CAMERAS}
        for observation, action, truth in steps:
            row = {"observation.state": observation[:4], "action": action}
            row["observation.environment_state"] = observation[WORLD]
            rows.append({name: values.tolist() for name, values in row.items()})
            facts.append(truth)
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
        own = {key: [each[key] for each in facts] for key in facts[0]}
        truths.append({"episode_id": f"{folder.name}/{index}", "kind": kind} | own)
    signal = {"dtype": "float32", "shape": [4], "names": ["x", "y", "z", "gripper"]}
    features = {f"observation.images.{name}": {"dtype": "video"} for name in CAMERAS}
    features |= {"observation.state": signal, "action": signal}
    features["observation.environment_state"] = {"dtype": "float32", "shape": [len(WORLD)]}
    info = {"codebase_version": "v2.1", "fps": FPS, "chunks_size": 1000, "features": features}
    for name, lines in {
        "meta/info.json": [info | {"data_path": DATA, "video_path": VIDEO}],
        "meta/tasks.jsonl": [{"task_index": 0, "task": task}],
        "meta/episodes.jsonl": listed,
        f"../{folder.name}.jsonl": truths,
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
    command, task, *rest = sys.argv[1:]
    if command == "record":
        record(task, Path(rest[0]), int(rest[1]), int(rest[2]))
    else:
        roll_out(task, int(rest[0]), rest[1:])
