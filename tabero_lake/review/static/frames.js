// Fetches an episode's frames ahead of the cursor. A frame is a list of byte arrays, one for each tile.

import { apiUrl, request } from "./api.js";

const AHEAD = 600;
const KEPT = 1500;
const WORTH_WAITING = 40;

export class Frames {
  #held = new Map();
  #stream = null;
  #arrived = () => {};

  constructor(key, count, parts, signal) {
    Object.assign(this, { key, count, parts, signal });
  }

  // One caller at a time.
  async get(frame) {
    if (!this.parts) return [];
    while (!this.#held.has(frame)) {
      const stream = this.#stream;
      if (!stream || frame < stream.next || frame > stream.next + WORTH_WAITING || frame >= stream.stop) this.#start(frame);
      // oxlint-disable-next-line no-await-in-loop
      await Promise.race([new Promise((resolve) => (this.#arrived = resolve)), this.#stream.ended]);
    }
    if (!this.#stream) this.#readAhead(frame);
    return this.#held.get(frame);
  }

  #readAhead(frame) {
    let missing = frame;
    while (this.#held.has(missing)) missing += 1;
    if (missing < Math.min(this.count, frame + AHEAD / 2) && missing !== this.failed) this.#start(missing);
  }

  #start(start) {
    this.#stream?.abort.abort();
    let stop = start + 1;
    while (stop < Math.min(this.count, start + AHEAD) && !this.#held.has(stop)) stop += 1;
    for (const frame of this.#held.keys()) if (Math.abs(frame - start) > KEPT) this.#held.delete(frame);
    const stream = (this.#stream = { next: start, stop, abort: new AbortController() });
    stream.ended = this.#read(stream).finally(() => this.#stream === stream && (this.#stream = null));
    stream.ended.catch(() => (this.failed = stream.abort.signal.aborted ? null : stream.next));
  }

  async #read(stream) {
    const signal = AbortSignal.any([this.signal, stream.abort.signal]);
    const response = await request(apiUrl("frames", { ...this.key, start: stream.next, stop: stream.stop }), { signal });
    const reader = response.body.getReader();
    let bytes = new Uint8Array();
    let parts = [];
    while (stream.next < stream.stop) {
      // oxlint-disable-next-line no-await-in-loop
      const { value } = await reader.read().catch(() => ({}));
      if (!value) throw new Error(`frame ${stream.next} could not be read`);
      const joined = new Uint8Array(bytes.length + value.length);
      joined.set(bytes);
      joined.set(value, bytes.length);
      for (bytes = joined; bytes.length >= 4; ) {
        const end = 4 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
        if (bytes.length < end) break;
        parts.push(bytes.slice(4, end));
        bytes = bytes.subarray(end);
        if (parts.length === this.parts) {
          this.#held.set(stream.next++, parts);
          parts = [];
        }
      }
      this.#arrived();
    }
  }
}
