const {cells, metrics} = JSON.parse(byId("data").textContent);
const axisValue = (cell, axis) => cell.axes.find(([name]) => name === axis)?.[1] ?? "–";
const valuesOf = (some, axis) => [...new Set(some.map(cell => axisValue(cell, axis)))];
const axes = [...new Set(cells.flatMap(cell => cell.axes.map(([name]) => name)))];
const lastPart = axis => axis.split(".").pop();
const shortName = axis => axes.filter(one => lastPart(one) === lastPart(axis)).length > 1 ? axis : lastPart(axis);
const engines = axes.includes("engine") ? valuesOf(cells, "engine") : [];
const buttons = new Map();
let chosen;

function matching() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  return cells.filter(cell => {
    const text = [cell.id, cell.outcome, cell.category, cell.root_cause, cell.against?.state,
      ...cell.axes.map(pair => pair.join("="))].join(" ").toLowerCase();
    return words.every(word => text.includes(word));
  });
}

function cellButton(cell) {
  const key = byId("figure").value, state = cell.against?.state;
  const note = key in cell.figures ? `${number(cell.figures[key])} ${key}` : cell.category;
  const button = html("button",
    {class: state === "slower" ? "unmet" : cell.tone, title: cell.id, onclick: () => visit(cell)},
    html("b", {}, cell.outcome, ["slower", "faster", "fixed"].includes(state) && `, ${state}`),
    html("small", {}, note || "\u00a0"));
  buttons.set(cell, button);
  return button;
}

function drawGrid() {
  const shown = matching(), across = byId("across").value;
  const columns = valuesOf(shown, across), rows = new Map();
  for (const cell of shown) {
    const name = cell.axes.filter(([axis]) => axis !== across)
      .map(([axis, value]) => `${shortName(axis)} ${value}`).join(" · ");
    if (!rows.has(name)) rows.set(name, columns.map(() => []));
    rows.get(name)[columns.indexOf(axisValue(cell, across))].push(cell);
  }
  const heading = (text, kind = "") => html("th", {title: text, class: kind}, html("div", {}, text));
  buttons.clear();
  byId("grid").replaceChildren(!shown.length ? "No cell matches." : html("table", {class: shown.length > 40 && "dense"},
    axes.length > 0 && html("thead", {},
      html("tr", {}, heading(axes.includes(across) ? `${shortName(across)} →` : "", "quiet"), columns.map(value => heading(value)))),
    html("tbody", {}, [...rows].map(([name, row]) =>
      html("tr", {}, heading(name), row.map(here => html("td", {}, here.map(cellButton))))))));
  drawChoice();
}

function drawChoice() {
  for (const [cell, button] of buttons) button.setAttribute("aria-pressed", cell === chosen);
  byId("scatter").replaceChildren(scatterChart(matching(), byId("latency").value, chosen, visit));
}

function choose(cell) {
  chosen = cell;
  drawChoice();
  byId("cell").replaceChildren(cell ? cellView(cell) : "The run has no cells.");
  const mark = byId("cell").querySelector("mark");
  if (mark) mark.parentNode.scrollTop = mark.offsetTop - mark.parentNode.offsetTop - 160;
}

function visit(cell) {
  location.hash = encodeURIComponent(cell.id);
  choose(cell);
}

function followAddress() {
  const cell = cells.find(one => "#" + encodeURIComponent(one.id) === location.hash)
    ?? cells.find(one => one.tone === "unmet" || one.against?.state === "slower")
    ?? cells.find(one => one.tone === "expected") ?? cells[0];
  if (!cell || cell !== chosen) choose(cell);
}

function offer(id, options, first, prefix = "") {
  byId(id).append(...options.map(value => html("option", {value}, prefix + value)));
  byId(id).value = first ?? "";
  byId(id).hidden = !options.length;
  byId(id).onchange = drawGrid;
}

// Across go the engines, or else the axis with the most values that still fit.
const widths = new Map(axes.map(axis => [axis, valuesOf(cells, axis).length]));
const fitting = axes.filter(axis => widths.get(axis) <= 12)
  .sort((a, b) => (b === "engine") - (a === "engine") || widths.get(b) - widths.get(a));
offer("across", axes.length && !fitting.length ? ["nothing", ...axes] : axes, fitting[0] ?? "nothing", "across: ");
offer("figure", metrics, "out tok/s");
offer("latency", metrics.filter(name => name.endsWith(" ms")), "TPOT p50 ms");
byId("filter").oninput = drawGrid;
addEventListener("hashchange", followAddress);
drawGrid();
followAddress();
