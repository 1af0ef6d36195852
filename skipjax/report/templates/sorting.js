// Sorting the table of configurations by any of its headings.
const table = document.getElementById("cells");

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const cell = (row) => row.cells[heading.cellIndex];
  const byName = (a, b) => sign * cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
  const byValue = (a, b) => {
    const [x, y] = [a, b].map((row) => Number(cell(row).dataset.value));
    return isNaN(x) - isNaN(y) || sign * (x - y);
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(heading.cellIndex ? byValue : byName));
  const top = table.getBoundingClientRect().top;
  if (top < 0) scrollBy(0, top);
}

for (const button of table.tHead.querySelectorAll("button")) button.onclick = () => sortBy(button.parentNode);
