"use strict";
const table = document.getElementById("steps");
const search = document.getElementById("search");
const wantedStatus = document.getElementById("status");
const steps = [...table.tBodies].map((body) => ({
  body,
  text: [...body.querySelectorAll("th, .cause")].map((part) => part.textContent).join("\n").toLowerCase(),
  statuses: [...body.querySelectorAll("[data-status]")].map((cell) => cell.dataset.status),
}));

function filter() {
  const words = search.value.toLowerCase();
  for (const { body, text, statuses } of steps) {
    body.hidden = !text.includes(words) || (wantedStatus.value !== "" && !statuses.includes(wantedStatus.value));
  }
  const shown = steps.filter(({ body }) => !body.hidden).length;
  document.getElementById("shown").textContent = `${shown} of ${steps.length} shown`;
}

function sortBy(heading) {
  const isFigure = steps[0]?.body.rows[0].cells[heading.cellIndex].dataset.value !== undefined;
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : isFigure;
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  const cells = steps.map(({ body }) => body.rows[0].cells[heading.cellIndex]);
  cells.sort((a, b) => {
    const order = isFigure ? a.dataset.value - b.dataset.value : byName(a.textContent, b.textContent);
    return descending ? -order : order;
  });
  for (const cell of cells) table.append(cell.closest("tbody"));
}

function unfold(body, open) {
  body.rows[1].hidden = !open;
  body.querySelector("button").setAttribute("aria-expanded", open);
}

function reveal(fragment) {
  const cell = document.getElementById(fragment.slice(1));
  if (!cell?.dataset.status) return;
  search.value = wantedStatus.value = "";
  filter();
  unfold(cell.closest("tbody"), true);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("thead button")) sortBy(target.parentElement);
  else if (target.matches("tbody button")) unfold(target.closest("tbody"), target.closest("tbody").rows[1].hidden);
  else if (target.matches("a")) reveal(target.hash);
});
search.addEventListener("input", filter);
wantedStatus.addEventListener("change", filter);
filter();
reveal(location.hash);
