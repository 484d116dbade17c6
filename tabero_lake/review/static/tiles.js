// Cameras, marker fields and FEM nodes. A tile decodes its part of a frame, and then draws it.

import { colour, element, fill, surface } from "./dom.js";

const ARROW_PIXELS = 22;
const JPEG_START = 0xff;
const floats = (bytes) => new Float32Array(bytes.buffer);
const heat = (share) => `color-mix(in oklch, #f0450a ${Math.round(100 * Math.min(1, share || 0))}%, #3b93c9)`;

export function tilesOf({ cameras, markers, nodes }) {
  const tiles = cameras.map((camera, part) => ({ part, touch: camera.kind === "tactile", ...cameraTile(camera) }));
  let part = cameras.length;
  if (markers) {
    tiles.push(...["Left", "Right"].map((side, finger) => ({ part, touch: true, ...markerTile(side, finger, markers) })));
    part += 1;
  }
  if (nodes) tiles.push({ part: part++, touch: !cameras.length && Boolean(markers), ...nodeTile(nodes) });
  return { tiles, parts: part };
}

function figure(caption, content) {
  return element("figure.tile.card", {}, content, element("figcaption", {}, caption));
}

// Draws again when its size changes.
function drawing(caption, paint) {
  const canvas = element("canvas");
  let latest;
  const draw = (values = latest) => (latest = values) && paint(surface(canvas), values);
  new ResizeObserver(() => draw()).observe(canvas);
  return { canvas, node: figure(caption, canvas), decode: floats, draw };
}

// Where a camera has no picture, the server sends the reason in place of a JPEG.
function cameraTile({ name }) {
  const [canvas, trouble] = [element("canvas.camera"), element("p.error")];
  const decode = (bytes) => (bytes[0] === JPEG_START ? createImageBitmap(new Blob([bytes])) : new TextDecoder().decode(bytes));
  const draw = (picture) => {
    canvas.hidden = typeof picture === "string";
    fill(trouble, canvas.hidden && picture);
    if (canvas.hidden) return;
    if (canvas.width !== picture.width || canvas.height !== picture.height) Object.assign(canvas, { width: picture.width, height: picture.height });
    canvas.getContext("2d").drawImage(picture, 0, 0);
    picture.close();
  };
  return { node: figure(name, [canvas, trouble]), decode, draw };
}

function markerTile(side, finger, { count, u, v, longest }) {
  // Shifts of a few pixels would not show at their true length.
  const gain = Math.floor(Math.max(1, Math.min(20, ARROW_PIXELS / (longest || 1))));
  return drawing(`${side} markers${gain > 1 ? `, shifts ×${gain}` : ""}`, ({ context, width, height }, values) => {
    // Room for the longest arrow on each side.
    const extent = ([low, high]) => high - low + 2 * gain * longest || 1;
    const scale = Math.min((width - 8) / extent(u), (height - 22) / extent(v));
    const x = (value) => width / 2 + (value - (u[0] + u[1]) / 2) * scale;
    const y = (value) => height / 2 + 7 + (value - (v[0] + v[1]) / 2) * scale;
    context.fillStyle = colour("soft");
    Object.assign(context, { lineWidth: 2, lineCap: "round" });
    for (let marker = 0; marker < count; marker++) {
      const [rest, now] = [0, 1].map((state) => 2 * ((2 * finger + state) * count + marker));
      const [du, dv] = [values[now] - values[rest], values[now + 1] - values[rest + 1]];
      context.fillRect(x(values[rest]) - 1, y(values[rest + 1]) - 1, 2, 2);
      context.strokeStyle = heat(Math.hypot(du, dv) / longest);
      context.beginPath();
      context.moveTo(x(values[rest]), y(values[rest + 1]));
      context.lineTo(x(values[rest] + gain * du), y(values[rest + 1] + gain * dv));
      context.stroke();
    }
  });
}

function nodeTile({ largest }) {
  let [turn, tilt] = [0.6, 0.45];
  const tile = drawing(`FEM nodes; red has moved ${(100 * largest).toPrecision(2)}%`, ({ context, width, height }, values) => {
    const scale = 1.05 * Math.min(width, height);
    const points = [];
    for (let at = 0; at < values.length; at += 4) {
      const [x, y, z, moved] = values.subarray(at, at + 4);
      if (!Number.isFinite(moved)) continue;
      const [across, away] = [x * Math.cos(turn) - y * Math.sin(turn), x * Math.sin(turn) + y * Math.cos(turn)];
      points.push([across, z * Math.cos(tilt) + away * Math.sin(tilt), away * Math.cos(tilt) - z * Math.sin(tilt), moved]);
    }
    context.fillStyle = colour("reject");
    if (4 * points.length < values.length) context.fillText("Some nodes are not finite", 6, height - 6);
    for (const [across, up, depth, moved] of points.toSorted((a, b) => b[2] - a[2])) {
      Object.assign(context, { fillStyle: heat(moved / largest), globalAlpha: Math.max(0.3, Math.min(1, 0.75 - depth)) });
      context.beginPath();
      context.arc(width / 2 + across * scale, height / 2 + 6 - up * scale, 2.4, 0, 2 * Math.PI);
      context.fill();
    }
  });
  Object.assign(tile.canvas, { className: "turnable", title: "Rigid motion is removed. Drag to turn." });
  tile.canvas.addEventListener("pointermove", (event) => {
    if (!event.buttons) return;
    [turn, tilt] = [turn + event.movementX / 80, tilt + event.movementY / 80];
    tile.draw();
  });
  return tile;
}
