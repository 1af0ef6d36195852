// A figure is stored once, in its image, and its link borrows that.
for (const link of document.querySelectorAll("figcaption a[download]:not([href])")) {
  link.href = link.closest("figure").querySelector("img").src;
}

// A term shows its definition under the pointer, besides linking to it.
for (const link of document.querySelectorAll("a.term")) {
  link.title = document.querySelector(`${link.hash} dd`).textContent;
}

// A table that is cut off must not look complete.
for (const frame of document.querySelectorAll(".scroll")) {
  const note = Object.assign(document.createElement("div"), { className: "more", textContent: "Scroll sideways for more columns →" });
  frame.before(note);
  new ResizeObserver(() => (note.hidden = frame.scrollWidth <= frame.clientWidth + 1)).observe(frame);
}

addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll("details:not([open])")];
  for (const part of closed) part.open = true;
  addEventListener("afterprint", () => closed.forEach((part) => (part.open = false)), { once: true });
});
