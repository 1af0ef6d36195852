// The one or two ticked rows, side by side. The address keeps them, so a reload or a link shows the same.
const COLOURS = ["#0072b2", "#d55e00"];
const table = document.getElementById("cells");
const details = JSON.parse(document.getElementById("details").textContent);
const compared = document.getElementById("compared");
const boxes = [...table.querySelectorAll("input")];
let ticked = [];

const side = (box) => ({ ...details[box.value], colour: COLOURS[ticked.indexOf(box)], place: ticked.indexOf(box) + 1 });

function lines(curve, dashed = false) {
  return ticked.flatMap((box) => {
    const curves = details[box.value].curves;
    const points = curves?.epoch.map((epoch, i) => [epoch, curves[curve][i]]).filter(([, value]) => value !== null);
    return points?.length ? [{ side: side(box), curve, points, dashed }] : [];
  });
}

function charts() {
  const scores = table.dataset.scores.split(" ");
  const drawn = [
    ...scores.map((score) => [score, "test solid, training dashed", [...lines(`test_${score}`), ...lines(`train_${score}`, true)]]),
    ["weight correlation", "mean over layers", lines("rho")],
  ];
  return drawn.filter(([, , found]) => found.length).map((chart) => chartPanel(...chart));
}

function matrices(pairing) {
  return ticked.flatMap((box) => {
    const image = box.closest("tr").querySelector(`.heatmap[data-pairing=${pairing}]`);
    return image ? [matrixPanel(side(box), image, details[box.value].matrices[pairing])] : [];
  });
}

function heading(box) {
  const { name, colour, skips } = side(box);
  return make("span", {}, make("b", { style: `color: ${colour}` }, name), " ", make("small", {}, skips));
}

function compare(wanted) {
  ticked = wanted.slice(-COLOURS.length);
  for (const box of boxes) box.checked = ticked.includes(box);
  const close = make("button", {}, "Close");
  close.onclick = () => compare([]);
  const panels = make("div", { class: "panels" }, ...matrices("inputs"), ...matrices("flow"), ...charts());
  compared.replaceChildren(make("header", {}, ...ticked.map(heading), close), panels);
  compared.hidden = !ticked.length;
  const address = new URL(location);
  address.search = new URLSearchParams(ticked.map((box) => ["compare", box.value]));
  history.replaceState(null, "", address);
}

for (const box of boxes) {
  box.onchange = () => compare(box.checked ? [...ticked, box] : ticked.filter((other) => other !== box));
}
const remembered = new URLSearchParams(location.search).getAll("compare");
if (remembered.length) compare(remembered.flatMap((id) => boxes.filter((box) => box.value === id)));
