import { askForJpegs } from "./api.js";
import { byId, seconds } from "./dom.js";

const CHUNKS_AHEAD = 2;
const CHUNKS_KEPT = 40;
const PACE_MS = 2000;
const SLOW_SHARE = 0.85;

export class Player {
  #chunks = new Map();
  #canvas = document.querySelector("canvas");
  #isDrawing = false;
  #playback = null;
  time = 0;

  constructor(footage, onMove) {
    Object.assign(this, { footage, onMove });
    this.scale = Math.ceil(1200 / Math.max(footage.width, footage.height)); // for crisp camera names
    Object.assign(this.#canvas, { width: footage.width * this.scale, height: footage.height * this.scale });
  }

  // Find the first frame at or after a time, so that seeking to an action lands inside it.
  frameAt(time) {
    const { times } = this.footage;
    let [low, high] = [0, times.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (times[middle] < time - 1e-6) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  seek(time) {
    this.time = Math.min(Math.max(time, 0), this.footage.duration_s);
    const frame = this.frameAt(this.time);
    byId("clock").value = `${seconds(this.time)} of ${seconds(this.footage.duration_s)} · frame ${frame}`;
    this.onMove(this.time);
    return this.#draw();
  }

  step(frames) {
    const { times } = this.footage;
    this.pause();
    this.seek(times[Math.min(Math.max(this.frameAt(this.time) + frames, 0), times.length - 1)]);
  }

  pause() {
    this.#playback = null;
    byId("play").textContent = "Play";
    byId("slow").hidden = true;
  }

  async toggle() {
    if (this.#playback) return this.pause();
    const playback = (this.#playback = Symbol());
    byId("play").textContent = "Pause";
    if (this.time >= this.footage.times.at(-1)) this.time = 0;
    let [lost, since] = [0, performance.now()];
    for (let last = since; ; ) {
      const now = await new Promise(requestAnimationFrame);
      if (this.#playback !== playback) return;
      // Playback does not skip ahead by the time spent waiting for frames.
      const elapsed = Math.min(Math.max(now - last, 0) / 1000, 0.1);
      lost += Math.max(now - last - 1000 * elapsed, 0);
      last = now;
      if (now - since > PACE_MS) {
        this.#showPace(1 - lost / (now - since));
        [lost, since] = [0, now];
      }
      await this.seek(this.time + elapsed * byId("speed").value);
      if (this.time >= this.footage.duration_s) this.pause();
    }
  }

  #showPace(share) {
    const speed = (share * byId("speed").value).toFixed(1);
    Object.assign(byId("slow"), { hidden: share >= SLOW_SHARE, textContent: `Frames cannot keep up: playing at ${speed}×` });
  }

  async #draw() {
    if (this.#isDrawing) return;
    this.#isDrawing = true;
    try {
      for (let frame; String((frame = this.frameAt(this.time))) !== this.#canvas.dataset.frame; ) {
        const size = this.footage.chunk_frames;
        const number = Math.floor(frame / size);
        const jpegs = await this.#chunk(number);
        for (let ahead = 1; ahead <= CHUNKS_AHEAD; ahead++) this.#chunk(number + ahead).catch(() => {});
        this.#paint(await createImageBitmap(jpegs[frame % size]));
        this.#canvas.dataset.frame = frame;
      }
      byId("stalled").hidden = true;
    } catch (error) {
      this.pause();
      Object.assign(byId("stalled"), { hidden: false, textContent: error.message });
    } finally {
      this.#isDrawing = false;
    }
  }

  #paint(picture) {
    const pen = this.#canvas.getContext("2d");
    const size = this.footage.width / 80;
    pen.setTransform(this.scale, 0, 0, this.scale, 0, 0);
    pen.drawImage(picture, 0, 0);
    picture.close();
    pen.font = `${size}px system-ui, sans-serif`;
    for (const { name, x, y } of this.footage.cameras.length > 1 ? this.footage.cameras : []) {
      pen.fillStyle = "#000a";
      pen.fillRect(x, y, pen.measureText(name).width + size, 1.6 * size);
      pen.fillStyle = "white";
      pen.fillText(name, x + size / 2, y + 1.15 * size);
    }
  }

  #chunk(number) {
    if (!this.#chunks.has(number)) {
      const { episode_id: id, revision } = this.footage;
      const jpegs = askForJpegs("/media/frames", { id, revision, number });
      jpegs.catch(() => this.#chunks.delete(number));
      this.#chunks.set(number, jpegs);
      if (this.#chunks.size > CHUNKS_KEPT) this.#chunks.delete(this.#chunks.keys().next().value);
    }
    return this.#chunks.get(number);
  }
}
