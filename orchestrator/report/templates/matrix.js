const {cells, metrics, tabled, shortNames, sought} = JSON.parse(byId("data").textContent);
const axisValue = (cell, axis) => cell.axes.find(([name]) => name === axis)?.[1] ?? "–";
const valuesOf = (some, axis) => [...new Set(some.map(cell => axisValue(cell, axis)))];
const axes = [...new Set(cells.flatMap(cell => cell.axes.map(([name]) => name)))];
const lastPart = axis => axis.split(".").pop();
const shortName = axis => shortNames.find(([name]) => name === axis)[1];
const isMeasured = name => cells.some(cell => [cell, ...cell.seek?.points ?? []].some(one => name in one.figures));
const rate = isMeasured(PER_GPU) ? PER_GPU : "out tok/s";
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
  const note = key === sought ? cell.seek?.shown : key in cell.figures && number(cell.figures[key]);
  const [miss] = Object.entries(cell.missed);
  const button = html("button",
    {class: state === "slower" ? "unmet" : cell.tone, title: [cell.id, ...miss ? cell.unmet : [], ...cell.notes].join("\n"), onclick: () => visit(cell)},
    html("b", {}, miss && cell.outcome.startsWith("missed") ? "missed" : cell.outcome, ["slower", "faster", "fixed"].includes(state) && `, ${state}`, cell.best && ", best"),
    html("small", {}, note || cell.category || "\u00a0",
      note && cell.notes.length > 0 && html("span", {class: "toned inconclusive"}, " ⚠")),
    miss && html("small", {class: "miss"}, `${miss[0].replace(/ ms$/, "")}\n${miss[1]}`));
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
      html("tr", {}, heading(name), row.map(here => html("td", {style: `width: ${99 / columns.length}%`}, here.map(cellButton))))))));
  drawLists();
}

function drawLists() {
  const shown = matching(), seeking = shown.filter(cell => cell.seek);
  byId("seeks").replaceChildren(seeking.length ? seeksView(seeking) : "");
  byId("results").replaceChildren(resultsView(shown));
  drawChoice();
}

function drawChoice() {
  for (const [cell, button] of buttons) button.setAttribute("aria-pressed", cell === chosen);
  for (const row of document.querySelectorAll("tr[data-cell]")) row.classList.toggle("chosen", row.dataset.cell === chosen?.id);
  const across = byId("latency").value || SPEED;
  byId("tradeoff").textContent = `Throughput${rate === PER_GPU ? " per GPU" : ""} against ${across === SPEED ? "speed per user" : "latency"}`;
  byId("scatter").replaceChildren(tradeoffChart(matching(), across, Math.max(280, byId("scatter").clientWidth)));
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
  const slower = cells.some(one => one.against?.state === "slower");
  const cell = cells.find(one => "#" + encodeURIComponent(one.id) === location.hash)
    ?? cells.find(one => one.tone === "unmet" && one.root_cause && !slower)
    ?? cells.find(one => one.tone === "unmet" || one.against?.state === "slower")
    ?? cells.find(one => one.best) ?? cells.find(one => one.tone === "expected") ?? cells[0];
  if (!cell || cell !== chosen) choose(cell);
}

function offer(id, options, first, prefix = "") {
  byId(id).append(...options.map(value => html("option", {value}, prefix + (axes.includes(value) ? shortName(value) : value))));
  byId(id).value = first ?? "";
  byId(id).hidden = !options.length;
  byId(id).onchange = drawGrid;
}

// Across go the engines, or else the axis with the most values that still fit.
const widths = new Map(axes.map(axis => [axis, valuesOf(cells, axis).length]));
const fitting = axes.filter(axis => widths.get(axis) <= 12)
  .sort((a, b) => (b === "engine") - (a === "engine") || widths.get(b) - widths.get(a));
offer("across", axes.length && !fitting.length ? ["nothing", ...axes] : axes, fitting[0] ?? "nothing", "across: ");
const offered = [sought, ...metrics.filter(isMeasured)].filter(Boolean);
offer("figure", offered, sought || (offered.includes(rate) ? rate : offered[0]));
const horizontal = [SPEED, ...metrics.filter(name => name.endsWith(" ms"))].filter(isMeasured);
offer("latency", horizontal, horizontal[0]);
// After a failure, its cause should be on view without scrolling.
byId("listing").open = cells.length > 1 && !cells.some(cell => cell.tone === "unmet" && cell.root_cause);
let drawnWidth = innerWidth;
addEventListener("resize", () => drawnWidth !== innerWidth && (drawnWidth = innerWidth, choose(chosen)));
byId("filter").oninput = drawGrid;
addEventListener("hashchange", followAddress);
drawGrid();
followAddress();
