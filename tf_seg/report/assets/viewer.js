// The 3D view. Points go through a depth buffer on a plain canvas, so it works where WebGL does not.
"use strict";

const NO_VALUE = 255;
const RAMP = ["#3b2f8f", "#2f6fd0", "#22b3c4", "#6fd46a", "#f6d746", "#f58a34", "#d7302f"];
const POINTS_WHILE_MOVING = 150000;

/** An element. A child that is a string becomes text, never markup. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const div = (className, ...children) => element("div", { className }, ...children);
const swatch = (color) => element("span", { className: "swatch", style: `background:${color}` });
const grouped = (count) => count.toLocaleString("en");
const channels = (color) => [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));
const packed = ([red, green, blue]) => red | (green << 8) | (blue << 16);

function decode(text) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

function rampColor(share) {
  const position = share * (RAMP.length - 1), index = Math.min(Math.floor(position), RAMP.length - 2);
  const [from, to] = [RAMP[index], RAMP[index + 1]].map(channels);
  return from.map((value, i) => Math.round(value + (to[i] - value) * (position - index)));
}

/** Each point's packed colour, or -1 where its class is hidden. */
function pointColors(layer, count) {
  const bytes = layer.bytes, colors = new Int32Array(count);
  if (layer.rgb) return colors.map((_, i) => bytes[3 * i] | (bytes[3 * i + 1] << 8) | (bytes[3 * i + 2] << 16));
  const table = Int32Array.from({ length: 256 }, (_, i) => packed(i < NO_VALUE ? rampColor(i / 254) : [89, 98, 115]));
  for (const entry of layer.legend ?? []) table[entry.value] = entry.hidden ? -1 : packed(channels(entry.color));
  return colors.map((_, i) => table[bytes[i]]);
}

function unpack(scene) {
  const xyz = new Uint16Array(decode(scene.xyz).buffer), extent = [1, 1, 1];
  for (let i = 0; i < xyz.length; i++) extent[i % 3] = Math.max(extent[i % 3], xyz[i]);
  const layers = scene.layers.map((layer) => ({ ...layer, bytes: decode(layer.rgb ?? layer.values) }));
  return { ...scene, xyz, extent, layers, count: xyz.length / 3 };
}

/** The camera's right, up and forward directions. */
function axes({ yaw, pitch }) {
  const [sinYaw, cosYaw, sin, cos] = [Math.sin(yaw), Math.cos(yaw), Math.sin(pitch), Math.cos(pitch)];
  return [[cosYaw, sinYaw, 0], [-sinYaw * sin, cosYaw * sin, cos], [-sinYaw * cos, cosYaw * cos, -sin]];
}

/** For each pixel, the nearest point and its depth. */
function rasterize(scene, colors, camera, width, height, count) {
  const depths = new Float32Array(width * height).fill(Infinity), points = new Int32Array(width * height).fill(-1);
  const [[rx, ry], [ux, uy, uz], [fx, fy, fz]] = axes(camera), [tx, ty, tz] = camera.target, { xyz } = scene;
  const focal = camera.lens * Math.min(height, width / 1.5), top = camera.cut * scene.extent[2], distance = camera.distance;
  const side = 1.6 * camera.size * (scene.spacing || 200) * Math.sqrt(scene.count / count) * focal;
  for (let i = 0; i < count; i++) {
    if (colors[i] < 0 || xyz[3 * i + 2] > top) continue;
    const x = xyz[3 * i] - tx, y = xyz[3 * i + 1] - ty, z = xyz[3 * i + 2] - tz;
    const depth = distance + x * fx + y * fy + z * fz;
    if (depth < distance / 20) continue;
    const radius = Math.min(Math.max(side / depth / 2, 0.72), 7); // At the least, a disc covers one pixel.
    const across = width / 2 + (focal * (x * rx + y * ry)) / depth, down = height / 2 - (focal * (x * ux + y * uy + z * uz)) / depth;
    for (let row = Math.max(Math.ceil(down - radius), 0); row < height && row <= down + radius; row++) {
      const half = Math.sqrt(radius * radius - (row - down) * (row - down));
      const last = row * width + Math.min(across + half, width - 1);
      for (let at = row * width + Math.max(Math.ceil(across - half), 0); at <= last; at++) {
        if (depth >= depths[at]) continue;
        depths[at] = depth;
        points[at] = i;
      }
    }
  }
  return { depths, points };
}

/** Eye-dome lighting: a pixel darkens by how far it lies behind its neighbours, which brings out shape. */
function shade({ depths, points }, colors, width, height) {
  const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
  const offsets = [-1, 1, -width, width, -3, 3, -3 * width, 3 * width];
  for (let at = 3 * width; at < width * (height - 3); at++) {
    if (points[at] < 0) continue;
    let behind = 0;
    for (let k = 0; k < 8; k++) behind += Math.min(Math.max(1 - depths[at + offsets[k]] / depths[at], 0), 0.012);
    const light = 1 / (1 + 18 * behind), color = colors[points[at]];
    pixels[at] = 0xff000000 | ((color & 255) * light) | ((((color >> 8) & 255) * light) << 8) | (((color >> 16) * light) << 16);
  }
  return image;
}

function legendOf(layer, onToggle) {
  if (layer.rgb) return [];
  if (layer.range) {
    const ends = layer.range.map((value) => element("span", {}, `${+value.toPrecision(4)}${layer.unit}`));
    const ramp = element("div", { className: "ramp", style: `background:linear-gradient(90deg,${RAMP})` });
    return [layer.name, ramp, div("ends", ...ends)];
  }
  return layer.legend.map((entry) => {
    const onclick = () => onToggle((entry.hidden = !entry.hidden));
    const share = element("small", {}, `${(100 * entry.share).toFixed(1)}%`);
    return element("button", { onclick, ariaPressed: !entry.hidden, title: "Show or hide" }, swatch(entry.color), entry.name, share);
  });
}

/** Dragging turns, right or shift dragging pans, and the wheel zooms. */
function steer(canvas, camera, redraw) {
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.addEventListener("pointermove", ({ buttons, shiftKey, movementX, movementY }) => {
    if (!buttons) return;
    if (buttons > 1 || shiftKey) {
      const [right, up] = axes(camera), step = camera.distance / camera.lens / canvas.clientHeight;
      camera.target = camera.target.map((value, i) => value + step * (movementY * up[i] - movementX * right[i]));
    } else {
      camera.yaw -= movementX / 200;
      camera.pitch = Math.min(Math.max(camera.pitch + movementY / 200, -Math.PI / 2), Math.PI / 2);
    }
    redraw(true);
  });
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    camera.distance *= Math.exp(Math.sign(event.deltaY) / 8);
    redraw(true);
  }, { passive: false });
}

/** The view of one of `scenes` at a time. The page's #fragment may name the layer to begin with. */
function viewer(scenes, className = "") {
  const canvas = element("canvas"), modes = div("modes"), legend = div("legend"), tip = div("tip"), caption = div("");
  const camera = { lens: 2, size: 1 };
  let scene, layer, colors, frame, request, rest;

  function draw(moving) {
    const ratio = moving ? 1 : Math.min(devicePixelRatio, 2);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.ceil(side * ratio) || 1);
    const count = moving ? Math.min(scene.count, POINTS_WHILE_MOVING) : scene.count;
    frame = { ...rasterize(scene, colors, camera, width, height, count), width, ratio };
    Object.assign(canvas, { width, height }).getContext("2d").putImageData(shade(frame, colors, width, height), 0, 0);
    canvas.dataset.layer = layer.name;
  }

  function redraw(moving = false) {
    cancelAnimationFrame(request);
    clearTimeout(rest);
    request = requestAnimationFrame(() => draw(moving));
    if (moving) rest = setTimeout(redraw, 150);
  }

  function showLayer(name) {
    const preferred = [name, "prediction", "colour", "labels", "height"];
    layer = preferred.map((each) => scene.layers.find((found) => found.name === each)).find(Boolean);
    colors = pointColors(layer, scene.count);
    const button = ({ name }) => element("button", { onclick: () => showLayer(name), ariaPressed: name === layer.name }, name);
    modes.replaceChildren(...scene.layers.map(button));
    legend.replaceChildren(...legendOf(layer, () => showLayer(layer.name)));
    redraw();
  }

  function resetCamera() {
    const [low, high] = scene.focus, sides = high.map((value, axis) => value - low[axis]);
    const target = low.map((value, axis) => value + sides[axis] * (axis < 2 ? 0.5 : 0.35));
    const pitch = scene.cut < 1 ? 0.95 : 0.62; // A room is looked into from above.
    Object.assign(camera, { yaw: -0.5, pitch, target, distance: 2 * Math.hypot(...sides) || 1e5 });
    redraw();
  }

  function showScene(index) {
    [scene, frame] = [unpack(scenes[index]), null];
    cut.value = camera.cut = scene.cut;
    const shown = scene.count < scene.total ? `${grouped(scene.count)} of ` : "";
    caption.textContent = `${shown}${grouped(scene.total)} points · drag to turn, right-drag to pan, scroll to zoom`;
    resetCamera();
    showLayer(layer?.name ?? location.hash.slice(1).replaceAll("%20", " "));
  }

  function describe({ offsetX, offsetY, buttons }) {
    const point = frame?.points[Math.floor(offsetY * frame.ratio) * frame.width + Math.floor(offsetX * frame.ratio)];
    const named = point >= 0 && !buttons ? scene.layers.filter(({ name, legend }) => legend && name !== "errors") : [];
    const line = ({ name, legend, bytes }) => `${name}: ${legend.find(({ value }) => value === bytes[point]).name}`;
    Object.assign(tip, { textContent: named.map(line).join("\n"), style: `left:${offsetX + 14}px;top:${offsetY + 14}px` });
  }

  function slider(key, min, max) {
    const oninput = ({ target }) => ((camera[key] = +target.value), redraw(true));
    return element("input", { type: "range", min, max, step: 0.01, value: 1, oninput });
  }

  const cut = slider("cut", 0, 1);
  const options = scenes.map(({ name, note }) => element("option", {}, note ? `${name} · ${note}` : name));
  const choice = element("select", { ariaLabel: "Cloud", onchange: () => showScene(choice.selectedIndex) }, ...options);
  const sliders = div("", element("label", {}, "cut at height", cut), element("label", {}, "point size", slider("size", 0.3, 3)));
  steer(canvas, camera, redraw);
  Object.assign(canvas, { onpointermove: describe, onpointerleave: () => tip.replaceChildren(), ondblclick: resetCamera });
  new ResizeObserver(() => redraw()).observe(canvas);
  showScene(0);
  const heading = scenes.length > 1 ? choice : element("b", {}, options[0].textContent);
  return div(`viewer ${className}`, canvas, div("bar-top", modes, heading), legend, div("bar-bottom", caption, sliders), tip);
}
