// The viewer's state and controls. The canvas names the slice that it shows in `data-slice`.

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const brief = (value) => String(Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3));

const scan = JSON.parse(one("#scan").textContent);
const canvas = one("#view");
const slider = one("#slider");
const readout = one("#probe");
const classes = all("[data-class]").map((section) => section.dataset);
const sampleKeys = all("[data-sample]");
const state = {
  position: scan.opening,
  slice: null,
  window: scan.windows[scan.window],
  zoom: "finding", // or "whole", or a camera that the user has moved
  layers: { consensus: true, samples: true, uncertainty: false },
  samples: sampleKeys.map(() => true),
  pointer: null,
};

// The pixel at the centre of the screen, and the screen's pixels per mm.
function camera() {
  if (typeof state.zoom !== "string") return state.zoom;
  const fit = ({ left, right, top, bottom }, margin) => ({
    x: (left + right) / 2,
    y: (top + bottom) / 2,
    scale: Math.min(
      canvas.clientWidth / (margin(right - left) * scan.spacing.x),
      canvas.clientHeight / (margin(bottom - top) * scan.spacing.y),
    ),
  });
  const whole = fit({ left: 0, right: scan.width, top: 0, bottom: scan.height }, (size) => size);
  const finding = fit(scan.focus, (size) => Math.max(1.3 * size + 40, 64));
  return state.zoom === "finding" && finding.scale > whole.scale ? finding : whole;
}

function toScreen() {
  const { x, y, scale } = camera();
  return new DOMMatrix()
    .translate(canvas.clientWidth / 2, canvas.clientHeight / 2)
    .scale(scale * scan.spacing.x, scale * scan.spacing.y)
    .translate(-x, -y);
}

function drawSlice() {
  const { slice, layers } = state;
  const matrix = toScreen();
  const context = canvas.getContext("2d");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);

  if (slice.window !== state.window) slice.bitmap = windowedBitmap(scan, slice.levels, (slice.window = state.window));
  context.save();
  context.transform(matrix.a, 0, 0, matrix.d, matrix.e, matrix.f);
  context.imageSmoothingQuality = "high";
  context.drawImage(slice.bitmap, 0, 0);
  if (layers.uncertainty && slice.uncertainty) {
    context.imageSmoothingEnabled = false;
    context.drawImage((slice.heat ??= heatBitmap(slice.uncertainty)), slice.uncertainty.x, slice.uncertainty.y);
  }
  context.restore();

  const [consensus, ...samples] = (slice.paths ??= slice.outlines.map((labels) => (labels ? trace(labels) : [])));
  samples.forEach((paths, i) => {
    if (!layers.samples || !state.samples[i]) return;
    for (const [, path] of paths) stroke(context, path, matrix, sampleKeys[i].dataset.colour, 1.3);
  });
  if (layers.consensus) {
    for (const [label, path] of consensus) stroke(context, path, matrix, classes[label - 1]?.colour ?? "#fff", 2.4);
  }
  if (scan.point?.slice === slice.index) {
    const { x, y } = matrix.transformPoint(scan.point);
    const cross = new Path2D("M-9 0h5M4 0h5M0 -9v5M0 4v5");
    stroke(context, cross, new DOMMatrix().translate(x, y), "#f2bd5b", 1.6);
  }
  canvas.dataset.slice = slice.index;
}

function patientPosition(row, column) {
  return scan.affine.map(([a, b, c, origin], axis) => {
    const mm = a * state.slice.index + b * row + c * column + origin;
    return `${(mm < 0 ? "LPI" : "RAS")[axis]} ${Math.abs(mm).toFixed(1)}`;
  });
}

function probe() {
  if (!state.pointer) return "";
  const { x, y } = toScreen().inverse().transformPoint(state.pointer);
  if (!(x >= 0 && y >= 0 && x < scan.width && y < scan.height)) return "";
  const [column, row] = [Math.floor(x), Math.floor(y)];
  const { offset, step, channels } = scan.images;
  const values = Array.from({ length: channels }, (_, channel) =>
    brief(offset + step * state.slice.levels[(channel * scan.height + row) * scan.width + column]),
  );
  const place = scan.affine ? patientPosition(row, column) : [`x ${column * scan.stride}`, `y ${row * scan.stride}`];
  return `${values.join(", ")} ${scan.unit} · ${place.join(", ")}`;
}

function drawLabels() {
  const { low, high } = state.window;
  one("#slice-label").textContent = scan.total > 1 ? `Slice ${state.slice.index + 1} / ${scan.total}` : "";
  one("#window-label").textContent = `W ${brief(high - low)}  L ${brief((high + low) / 2)}`;
  readout.textContent = probe();
  one("#heat-key").hidden = !state.layers.uncertainty;
  if (scan.affine) {
    const normal = scan.affine.map(([across]) => Math.abs(across));
    const centre = patientPosition((scan.height - 1) / 2, (scan.width - 1) / 2);
    one("#position").textContent = `${centre[normal.indexOf(Math.max(...normal))]} mm`;
  }
  const { scale } = camera();
  const power = 10 ** Math.floor(Math.log10(150 / scale));
  const length = power * ([5, 2].find((factor) => factor * power * scale <= 150) ?? 1);
  one("#ruler").style.width = `${length * scale}px`;
  one("#ruler-label").textContent = `${brief(length)} mm`;
}

// By a button's data attribute: whether it is on, and what a click does.
const BUTTONS = {
  window: [(i) => state.window === scan.windows[i], (i) => (state.window = scan.windows[i])],
  zoom: [(name) => state.zoom === name, (name) => (state.zoom = name)],
  layer: [(name) => state.layers[name], (name) => (state.layers[name] = !state.layers[name])],
  sample: [
    (i) => state.layers.samples && state.samples[i],
    (i) => {
      state.samples[i] = !(state.layers.samples && state.samples[i]);
      state.layers.samples = true;
    },
  ],
};

function draw() {
  if (!state.slice || !canvas.clientWidth) return;
  drawSlice();
  drawLabels();
  for (const [kind, [isOn]] of Object.entries(BUTTONS)) {
    for (const button of all(`[data-${kind}]`)) button.setAttribute("aria-pressed", isOn(button.dataset[kind]));
  }
}

async function goTo(wanted) {
  const position = (slider.value = state.position = clamp(wanted, 0, scan.shown.length - 1));
  const slice = await unpackSlice(scan, position);
  if (position !== state.position) return;
  state.slice = { ...slice, index: scan.shown[position] };
  draw();
}

for (const [kind, [, click]] of Object.entries(BUTTONS)) {
  for (const button of all(`[data-${kind}]`)) {
    button.addEventListener("click", () => {
      click(button.dataset[kind]);
      draw();
    });
  }
}

slider.addEventListener("input", () => goTo(slider.valueAsNumber));

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 }[event.key];
  const layer = Object.keys(state.layers).find((name) => name[0] === event.key.toLowerCase());
  if (step) goTo(state.position + step);
  if (layer) one(`[data-layer=${layer}]`).click();
  if (step || layer) event.preventDefault();
});

// A touchpad sends many small turns, which add up to one slice.
let turned = 0;
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const turn = event.deltaY * (event.deltaMode ? 40 : 1);
  if (event.ctrlKey) {
    const now = camera();
    state.zoom = { ...now, scale: now.scale * Math.exp(-clamp(turn, -40, 40) / 200) };
    draw();
  } else if (Math.abs((turned += turn)) >= 30) {
    goTo(state.position - Math.sign(turned));
    turned = 0;
  }
});

canvas.addEventListener("pointermove", (event) => {
  const [dx, dy] = state.pointer ? [event.offsetX - state.pointer.x, event.offsetY - state.pointer.y] : [0, 0];
  state.pointer = { x: event.offsetX, y: event.offsetY };
  if (event.buttons === 1) {
    const { x, y, scale } = camera();
    state.zoom = { x: x - dx / (scale * scan.spacing.x), y: y - dy / (scale * scan.spacing.y), scale };
  } else if (event.buttons === 2) {
    const { low, high } = state.window;
    const level = (low + high) / 2 + ((high - low) * dy) / 400;
    const half = ((high - low) / 2) * Math.exp(dx / 200);
    state.window = { low: level - half, high: level + half };
  }
  if (event.buttons) draw();
  else if (state.slice) drawLabels();
});
canvas.addEventListener("pointerleave", () => {
  state.pointer = null;
  readout.textContent = "";
});
canvas.addEventListener("contextmenu", (event) => event.preventDefault());

new ResizeObserver(draw).observe(canvas);
goTo(state.position);
