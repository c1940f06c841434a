// The controls' state goes to the model, and its answer onto the canvases.

const MIN_FIELD = 32; // the fewest of the patch's pixels across a zoomed view
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const scan = JSON.parse(one("#scan").textContent);
const levels = all("[data-level]").reverse();
const keys = all("[data-sample]");
const state = { draw: 0, sample: FOLLOWED, window: scan.window, zoom: 1 };
let shown = null;
let busy = false;

// The slice on a canvas, with lines of [path, colour, width] and perhaps a heat map over it.
function paint(canvas, picture, lines, heat) {
  const ratio = devicePixelRatio;
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * ratio, height: height * ratio });
  const { left, right, top, bottom } = state.zoom ? scan.focus : { left: 0, right: scan.width, top: 0, bottom: scan.height };
  const field = (extent, whole) => Math.min(Math.max(1.6 * extent, MIN_FIELD), whole);
  const { x, y } = scan.spacing;
  const scale = Math.min(width / field(right - left, scan.width) / x, height / field(bottom - top, scan.height) / y);
  const offset = (room, middle, whole) => (whole <= room ? (room - whole) / 2 : Math.min(0, Math.max(room / 2 - middle, room - whole)));
  const matrix = new DOMMatrix()
    .translate(
      offset(width, (scale * x * (left + right)) / 2, scale * x * scan.width),
      offset(height, (scale * y * (top + bottom)) / 2, scale * y * scan.height),
    )
    .scale(scale * x, scale * y);
  const context = canvas.getContext("2d");
  context.setTransform(new DOMMatrix().scale(ratio).multiply(matrix));
  context.drawImage(picture, 0, 0);
  context.globalAlpha = 0.7;
  if (heat) context.drawImage(heatBitmap(heat), heat.x, heat.y);
  context.globalAlpha = 1;
  context.setTransform(new DOMMatrix().scale(ratio));
  for (const [path, colour, thickness] of lines) stroke(context, path, matrix, colour, thickness);
}

function show() {
  for (const name of ["sample", "window", "zoom"]) {
    for (const button of all(`[data-${name}]`)) button.setAttribute("aria-pressed", +button.dataset[name] === state[name]);
  }
  if (!shown) return;
  const picture = windowedBitmap(scan, shown.image, scan.windows[state.window]);
  const lines = (index, width) => [...shown.samples[index].values()].map((path) => [path, keys[index].dataset.colour, width]);
  paint(one("#view"), picture, [...keys.flatMap((_, index) => lines(index, 1.3)), ...lines(state.sample, 2.8)]);
  keys.forEach((key, index) => key.classList.toggle("empty", !shown.samples[index].size));
  for (const canvas of all("[data-stage]")) {
    const { stage } = canvas.dataset;
    const paths = [...shown.stages[stage]];
    paint(canvas, picture, paths.map(([label, path]) => [path, CLASS_COLOURS[label], 1.5]), shown.foreground[stage]);
    canvas.parentNode.classList.toggle("empty", !paths.length);
  }
  one("#followed").textContent = state.sample + 1;
  one("#slice-label").textContent = scan.total > 1 ? `Slice ${scan.shown[shown.position] + 1} of ${scan.total} in the patch` : "";
}

function query() {
  const values = { draw: state.draw, sample: state.sample, slice: scan.slices[one("#slice").value] };
  return `${new URLSearchParams([...Object.entries(values), ...levels.map((level) => ["temperature", level.value])])}`;
}

async function load(asked, position) {
  const response = await fetch(`samples?${asked}`);
  const answer = await response.json();
  const traced = (overlays) => Promise.all(overlays.map(async (each) => (each ? trace(await unpackOverlay(each)) : new Map())));
  const [image, samples, stages, foreground] = await Promise.all([
    unpackImage(scan.images.slices[position]),
    traced(answer.samples),
    traced(answer.stages),
    Promise.all(answer.foreground.map(unpackOverlay)),
  ]);
  one("#measurements").innerHTML = answer.measurements;
  return { asked, position, image, samples, stages, foreground };
}

// One request at a time, each for the controls as they are by then, so that a dragged slider builds no queue.
async function update() {
  for (const level of levels) level.parentNode.querySelector("output").value = (+level.value).toFixed(2);
  if (busy) return;
  one("main").ariaBusy = busy = true;
  try {
    while (shown?.asked !== query()) {
      shown = await load(query(), +one("#slice").value);
      show();
    }
    one("#problem").hidden = true;
  } catch (error) {
    console.error(error);
    one("#problem").hidden = false;
  }
  one("main").ariaBusy = busy = false;
}

document.addEventListener("input", update);
document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  if (button.id === "redraw") state.draw++;
  if ("all" in button.dataset) for (const level of levels) level.value = button.dataset.all;
  for (const name in state) if (name in button.dataset) state[name] = +button.dataset[name];
  show();
  update();
});
new ResizeObserver(show).observe(one(".stage"));
update();
