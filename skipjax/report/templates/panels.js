// Small figures that are drawn in the browser. Each is a whole SVG file, and comes with its numbers.
const SVG_TAGS = ["svg", "path", "text", "image", "rect"];
const [MOST_TICKS, LETTERS_IN_A_LINE, LINE, WILD] = [8, 30, 12, 4];

function make(tag, attributes = {}, ...children) {
  const node = document.createElementNS(`http://www.w3.org/${SVG_TAGS.includes(tag) ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const label = (x, y, text, more = {}) => make("text", { x, y, "text-anchor": "middle", ...more }, text);

// Each of the `sides` is named under the figure, in its colour.
function canvas(title, sides) {
  const pieces = new RegExp(`.{1,${LETTERS_IN_A_LINE}}(?= |$)|.{1,${LETTERS_IN_A_LINE}}`, "gu");
  const key = sides.flatMap(({ name, colour }) => (name.match(pieces) ?? []).map((text) => [text, colour]));
  const svg = make("svg", { viewBox: `0 0 200 ${215 + LINE * key.length}`, "font-family": "sans-serif", "font-size": 11, role: "img" });
  svg.append(label(112, 12, title, { "font-size": 13, "font-weight": "bold" }));
  svg.append(...key.map(([text, fill], line) => label(100, 223 + LINE * line, text, { fill, class: "key" })));
  return svg;
}

function tick(value, span) {
  const digits = Math.min(6, Math.max(2, Math.ceil(Math.log10(Math.abs(value) / span || 1)) + 2));
  const notation = value && (Math.abs(value) >= 1e7 || Math.abs(value) < 1e-5) ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: digits, notation });
}

// A user's text in `rows` is a side's `cell`, which is already quoted and cannot be a formula.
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
function matrixPanel(own, image, values) {
  const [left, top, side, layers] = [28, 18, 168, Number(image.dataset.layers)];
  const svg = canvas(image.alt, [own]);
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
  const rows = defined && [["configuration", "row", "column", "R", "chance"], ...defined.map((entry) => [own.cell, ...entry])];
  return panel(`R-${image.dataset.pairing}-${own.name.replace(/\W+/g, "-").slice(0, 60)}-${own.place}`, svg, rows);
}

// Each of `lines` has a `side`, the name of its `curve`, its `points` as [epoch, value], and may be `dashed`.
function chartPanel(title, note, lines) {
  const points = lines.flatMap((line) => line.points);
  const [last, low, high] = [
    Math.max(...points.map(([epoch]) => epoch)),
    Math.min(...points.map(([, value]) => value)),
    Math.max(...points.map(([, value]) => value)),
  ];
  // On an even scale, a line that rises far above another would flatten it.
  const isLog = low > 0 && lines.some((line) => line.points.every(([, value]) => WILD * value < high));
  const warp = isLog ? Math.log : (value) => value;
  const marks = [low, isLog ? Math.sqrt(low * high) : (low + high) / 2, high];
  const ticks = marks.map((value) => tick(value, isLog ? value : high - low || 1));
  const left = 8 + 6.6 * Math.max(...ticks.map((text) => text.length));
  const x = (epoch) => left + ((195 - left) * epoch) / last;
  const y = (value) => 184 - (148 * (warp(value) - warp(low))) / (warp(high) - warp(low) || 1);
  const svg = canvas(isLog ? `${title} (log scale)` : title, lines.filter((line) => !line.dashed).map((line) => line.side));
  svg.append(label(112, 26, note), make("path", { d: `M${left} 32V186H197`, fill: "none", stroke: "#8c959f" }));
  svg.append(...marks.map((value, at) => label(left - 3, y(value) + 3, ticks[at], { "text-anchor": "end" })));
  svg.append(label(left, 197, "0"), label(197, 197, +last.toPrecision(4), { "text-anchor": "end" }), label(117, 209, "epoch"));
  for (const { points, side, dashed } of lines) {
    const d = `M${points.map(([epoch, value]) => `${x(epoch)} ${y(value)}`).join("L")}`;
    svg.append(make("path", { d, fill: "none", stroke: side.colour, "stroke-width": 1.6, "stroke-dasharray": dashed ? "4 3" : "none" }));
  }
  const rows = lines.flatMap((line) => line.points.map((point) => [line.side.cell, line.curve, ...point]));
  return panel(title.replaceAll(" ", "-"), svg, [["configuration", "curve", "epoch", "value"], ...rows]);
}
