// The cursor. It moves only together with the pictures, once all of a frame's are decoded.

import { remember, watched } from "./api.js";

const SPEEDS = [0.25, 0.5, 1, 2, 4, 8];
const USUAL_RATE = 20;
// These carry over from one episode to the next.
const habit = { speed: 1, playing: true };

export class Player extends EventTarget {
  frame = null;
  wanted = 0;
  error = "";
  #loading = false;
  #time = null;
  #appear;
  // Kept once there is something to judge: the first picture, or the server's word that there is none.
  visible = new Promise((resolve) => (this.#appear = resolve));

  constructor(frames, tiles, fps, signal) {
    super();
    Object.assign(this, { frames, tiles, signal, rate: fps ?? USUAL_RATE, playing: false });
    const tick = (time) => {
      this.#advance(time);
      if (!signal.aborted) requestAnimationFrame(tick);
    };
    requestAnimationFrame(tick);
  }

  get speed() {
    return habit.speed;
  }

  start(frame) {
    this.playing = frame === undefined && habit.playing;
    this.#show(Number(frame) || 0);
  }

  seek(frame) {
    this.playing = false;
    this.#show(frame);
  }

  step(frames) {
    this.seek(Math.floor(this.playing ? (this.frame ?? 0) : this.wanted) + frames);
  }

  toggle() {
    habit.playing = this.playing = !this.playing;
    const ended = this.playing && this.frame === this.frames.count - 1;
    this.#show(ended ? 0 : (this.frame ?? 0));
  }

  changeSpeed(steps) {
    habit.speed = SPEEDS[SPEEDS.indexOf(habit.speed) + steps] ?? habit.speed;
    this.dispatchEvent(new Event("change"));
  }

  #advance(time) {
    // Waiting for a frame stops the clock, so that playing never skips what was slow to come.
    const seconds = Math.min(0.1, (time - (this.#time ?? time)) / 1000);
    if (this.#loading) return;
    this.#time = time;
    if (!this.playing || this.frame === null) return;
    const next = this.wanted + seconds * this.rate * habit.speed;
    if (next >= this.frames.count - 1) this.playing = false;
    this.#show(next);
  }

  async #show(wanted) {
    if (!this.frames.count) return this.#appear();
    this.wanted = Math.max(0, Math.min(this.frames.count - 1, wanted));
    if (this.#loading) return;
    this.#loading = true;
    try {
      // oxlint-disable-next-line no-await-in-loop
      while (this.frame !== Math.floor(this.wanted)) await this.#draw(Math.floor(this.wanted));
      this.error = "";
    } catch (error) {
      if (error.answered) this.#appear();
      Object.assign(this, { error: error.message, playing: false, wanted: this.frame ?? 0 });
    }
    this.#loading = false;
    if (this.signal.aborted || this.playing) return;
    clearTimeout(this.noting);
    this.noting = setTimeout(() => this.signal.aborted || remember({ frame: this.frame }), 150);
    this.dispatchEvent(new Event("change"));
  }

  async #draw(frame) {
    const parts = await watched(this.frames.get(frame), this.signal);
    const decoded = await Promise.all(this.tiles.map((tile) => tile.decode(parts[tile.part])));
    this.tiles.forEach((tile, place) => tile.draw(decoded[place]));
    this.frame = frame;
    this.#appear();
    this.dispatchEvent(new Event("change"));
  }
}
