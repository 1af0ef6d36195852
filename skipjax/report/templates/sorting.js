// Any table sorts by any of its headings: by number where its cells have one, and else by text.
function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const cell = (row) => row.cells[heading.cellIndex];
  const value = (row) => Number(cell(row).dataset.value?.replace("inf", "Infinity"));
  const byText = (a, b) => sign * cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
  const order = (a, b) => isNaN(value(a)) - isNaN(value(b)) || (isNaN(value(a)) ? byText(a, b) : sign * (value(a) - value(b)));
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(order));
  const top = table.getBoundingClientRect().top;
  if (top < 0) scrollBy(0, top);
}

for (const button of document.querySelectorAll("thead button")) button.onclick = () => sortBy(button.parentNode);
