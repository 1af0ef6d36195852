// A figure is stored once, in its image, and its link borrows that.
for (const link of document.querySelectorAll("figcaption a[download]:not([href])")) {
  link.href = link.closest("figure").querySelector("img").src;
}

// A term shows its definition under the pointer, besides linking to it.
for (const link of document.querySelectorAll("a.term")) {
  link.title = document.querySelector(`${link.hash} dd`).textContent;
}

addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll("details:not([open])")];
  for (const part of closed) part.open = true;
  addEventListener("afterprint", () => closed.forEach((part) => (part.open = false)), { once: true });
});
