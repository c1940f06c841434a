// Pictures and paths in the slice's own pixels.

function bitmap(width, height, fill) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const pixels = new ImageData(width, height);
  fill(pixels.data);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

function windowedBitmap(scan, levels, { low, high }) {
  const { offset, step, channels } = scan.images;
  const count = scan.width * scan.height;
  const gain = 255 / (high - low);
  return bitmap(scan.width, scan.height, (rgba) => {
    rgba.fill(255);
    for (let channel = 0; channel < 3; channel++) {
      const first = (channel % channels) * count;
      for (let i = 0; i < count; i++) rgba[4 * i + channel] = (offset + step * levels[first + i] - low) * gain;
    }
  });
}

// From clear through red to yellow, as `.heat` in the stylesheet.
function heatBitmap({ width, height, data }) {
  return bitmap(width, height, (rgba) =>
    data.forEach((value, i) => rgba.set([255, (210 * value * value) / 65025, 30, Math.min(1.5 * value, 190)], 4 * i)),
  );
}

// Marching squares: by a cell's corners inside the region, the pairs of its edges (top, right, bottom, left) to join.
const JOINS = ["", "30", "01", "31", "12", "3012", "02", "32", "23", "02", "0123", "12", "31", "01", "30", ""];
const EDGE_MIDDLES = [[0, -0.5], [0.5, 0], [0, 0.5], [-0.5, 0]];

// The outline of each class index in a label map.
function trace({ x, y, width, height, data }) {
  const paths = new Map();
  const at = (column, row) => (column < 0 || row < 0 || column >= width || row >= height ? 0 : data[row * width + column]);
  for (let row = 0; row <= height; row++) {
    for (let column = 0; column <= width; column++) {
      const corners = [at(column - 1, row - 1), at(column, row - 1), at(column, row), at(column - 1, row)];
      if (corners.every((label) => label === corners[0])) continue;
      for (const label of new Set(corners.filter(Boolean))) {
        if (!paths.has(label)) paths.set(label, new Path2D());
        const inside = corners.reduce((bits, corner, i) => bits | ((corner === label) << i), 0);
        [...JOINS[inside]].forEach((edge, i) => {
          const [dx, dy] = EDGE_MIDDLES[edge];
          paths.get(label)[i % 2 ? "lineTo" : "moveTo"](x + column + dx, y + row + dy);
        });
      }
    }
  }
  return paths;
}

// A dark rim keeps the line visible on bright tissue. `matrix` leads to the screen, where `width` is measured.
function stroke(context, path, matrix, colour, width) {
  const onScreen = new Path2D();
  onScreen.addPath(path, matrix);
  for (const [strokeStyle, lineWidth] of [["#0007", width + 1.2], [colour, width]]) {
    Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" }).stroke(onScreen);
  }
}
