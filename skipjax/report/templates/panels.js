// Small figures that are drawn in the browser. Each is a whole SVG file, and comes with its numbers.
const SVG_TAGS = ["svg", "path", "text", "image", "rect"];
const MOST_TICKS = 8;

function make(tag, attributes = {}, ...children) {
  const node = document.createElementNS(`http://www.w3.org/${SVG_TAGS.includes(tag) ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const label = (x, y, text, more = {}) => make("text", { x, y, "text-anchor": "middle", ...more }, text);

function canvas(title, colour = "#1c2126") {
  const svg = make("svg", { viewBox: "0 0 200 212", "font-family": "sans-serif", "font-size": 11, role: "img" });
  svg.append(label(112, 12, title, { "font-size": 13, "font-weight": "bold", fill: colour }));
  return svg;
}

// `rows` hold numbers and fixed words only, so a spreadsheet finds no user's text to run.
function panel(name, svg, rows) {
  const link = (format, text) => {
    const href = `data:text/plain;charset=utf-8,${encodeURIComponent(text)}`;
    return make("a", { download: `${name}.${format}`, href }, format.toUpperCase());
  };
  const links = [link("svg", new XMLSerializer().serializeToString(svg))];
  if (rows) links.push(" ", link("csv", rows.map((row) => `${row.join(",")}\n`).join("")));
  return make("figure", {}, svg, make("figcaption", { class: "downloads" }, "Download: ", ...links));
}

// `values` has R and its chance level, unless there are too many layers to write them in.
function matrixPanel({ letter, colour }, image, values) {
  const [left, top, side, layers] = [28, 18, 168, Number(image.dataset.layers)];
  const svg = canvas(`${letter}: ${image.alt}`, colour);
  const square = { x: left, y: top, width: side, height: side };
  svg.append(make("rect", { ...square, fill: "#c9ced4" }));
  svg.append(make("image", { ...square, href: image.src, style: "image-rendering: pixelated" }));
  const centre = (index) => ((index + 0.5) * side) / layers;
  for (let index = 0; index < layers; index += Math.ceil(layers / MOST_TICKS)) {
    svg.append(label(left + centre(index), 197, index + 1), label(20, top + centre(index) + 4, index + 1));
  }
  svg.append(label(112, 209, "layer"), label(-102, 9, "layer", { transform: "rotate(-90)" }));
  const entries = values?.R.flatMap((row, i) => row.map((R, j) => [i + 1, j + 1, R, values.chance[i][j]]));
  const defined = entries?.filter((entry) => !entry.includes(null));
  for (const [row, column, R] of defined ?? []) {
    const size = { "font-size": Math.min(11, 58 / layers) };
    svg.append(label(left + centre(column - 1), top + centre(row - 1) + 3, R.toFixed(3), size));
  }
  return panel(`R-${image.dataset.pairing}-${letter}`, svg, defined && [["row", "column", "R", "chance"], ...defined]);
}

// Each of `lines` has a `name`, a `colour`, its `points` as [epoch, value], and may be `dashed`.
function chartPanel(title, note, lines) {
  const points = lines.flatMap((line) => line.points);
  const [last, low, high] = [
    Math.max(...points.map(([epoch]) => epoch)),
    Math.min(...points.map(([, value]) => value)),
    Math.max(...points.map(([, value]) => value)),
  ];
  const x = (epoch) => 38 + (157 * epoch) / last;
  const y = (value) => 184 - (148 * (value - low)) / (high - low || 1);
  const svg = canvas(title);
  svg.append(label(112, 26, note), make("path", { d: "M38 32V186H197", fill: "none", stroke: "#8c959f" }));
  for (const value of [low, (low + high) / 2, high]) {
    svg.append(label(35, y(value) + 3, value.toPrecision(high - low < high / 4 ? 3 : 2), { "text-anchor": "end" }));
  }
  svg.append(label(38, 197, "0"), label(197, 197, +last.toPrecision(4), { "text-anchor": "end" }), label(117, 209, "epoch"));
  for (const { points, colour, dashed } of lines) {
    const d = `M${points.map(([epoch, value]) => `${x(epoch)} ${y(value)}`).join("L")}`;
    svg.append(make("path", { d, fill: "none", stroke: colour, "stroke-width": 1.6, "stroke-dasharray": dashed ? "4 3" : "none" }));
  }
  const rows = lines.flatMap((line) => line.points.map((point) => [line.name, ...point]));
  return panel(title.replaceAll(" ", "-"), svg, [["line", "epoch", "value"], ...rows]);
}
