// The table of all cells, and the table of what each seek found.
const PROBE_TONES = {met: "pass", missed: "unmet", unknown: "inconclusive"};
const PROBE_SIGNS = {met: "✓", missed: "✕", unknown: "?"};
const MOST_ROWS = 200;
let order = null;

const heading = ([text, kind = false]) => html("th", {class: kind}, text);
const list = (headings, rows) => html("div", {class: "scroll"},
  html("table", {class: "list"}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows)));
const cellRow = (cell, ...fields) => html("tr", {"data-cell": cell.id, title: cell.id, onclick: () => {
  visit(cell);
  byId("cell").firstChild.firstChild.scrollIntoView({block: "nearest"});
}}, fields);
const outcomeField = cell => html("button", {}, html("span", {class: `toned ${cell.tone}`}, cell.outcome), cell.best && html("b", {}, ", best"));

function figureField(cell, name) {
  if (!(name in cell.figures)) return "–";
  return [html(name in cell.missed ? "b" : "span", {class: name in cell.missed && "culprit"}, number(cell.figures[name])),
    name in cell.spread && html("small", {class: "quiet"}, ` ${cell.spread[name][0]}`)];
}

function resultColumns(shown) {
  const cause = cell => (cell.root_cause || cell.reason).replace(/(?<=^.{160}).+/s, "…");
  const remarks = cell => !/^(pass|missed)/.test(cell.outcome) ? [cause(cell)].filter(Boolean)
    : [...cell.unmet, ...cell.seek?.value === null ? [cell.seek.text] : [], ...cell.notes.map(text => `⚠ ${text}`)];
  return [
    ...axes.map(axis => ({name: shortName(axis), kind: "axis", value: cell => axisValue(cell, axis)})),
    {name: "outcome", value: cell => cell.outcome, field: outcomeField},
    sought && {name: sought, kind: "figure", value: cell => cell.seek?.value, field: cell => cell.seek?.shown || "–"},
    ...tabled.map(name => ({name, kind: "figure", value: cell => cell.figures[name], field: cell => figureField(cell, name)})),
    shown.some(cell => remarks(cell).length) && {name: "notes", kind: "words", value: cell => remarks(cell).join(),
      field: cell => remarks(cell).map(text => html("div", {}, text))},
  ].filter(Boolean);
}

function resultsView(shown) {
  const columns = resultColumns(shown), by = columns[order?.column];
  const compare = (a, b) => typeof a === "number" ? a - b : a.localeCompare(b, "en", {numeric: true});
  const sorted = !by ? shown : [...shown].sort((one, other) => {
    const a = by.value(one) ?? null, b = by.value(other) ?? null;
    return a === null || b === null ? (a === null) - (b === null) : order.sign * compare(a, b);
  });
  const headings = columns.map(({name, kind = false}, column) => {
    const sign = order?.column === column ? order.sign : 0;
    const onclick = () => {
      order = {column, sign: -sign || (kind === "figure" ? -1 : 1)};
      drawLists();
    };
    return html("th", {class: kind, "aria-sort": sign !== 0 && (sign > 0 ? "ascending" : "descending")},
      html("button", {onclick, title: "Sort"}, name, sign !== 0 && (sign > 0 ? " ↑" : " ↓")));
  });
  return html("div", {},
    list(headings, sorted.slice(0, MOST_ROWS).map(cell =>
      cellRow(cell, columns.map(({kind = false, value, field = value}) => html("td", {class: kind}, field(cell)))))),
    shown.some(cell => Object.keys(cell.spread).length) && html("p", {class: "legend"},
      "A figure is the median of its repeats, and ± is the distance to the farthest one."),
    shown.length > MOST_ROWS && html("p", {class: "legend"},
      `These are the first ${MOST_ROWS} of ${shown.length} cells. Sort or filter to see others.`));
}

function seeksView(seeking) {
  const served = cell => cell.seek.value === null ? -1 : cell.figures[rate] ?? 0;
  const ranked = [...seeking].sort((a, b) => b.best - a.best || served(b) - served(a)).slice(0, MOST_ROWS);
  const probes = ({points, value}) => [...points].sort((a, b) => a.load - b.load).map(({load, shown, result, why}) =>
    html("span", {class: `probe ${PROBE_TONES[result]}${load === value && result === "met" ? " found" : ""}`, title: why || result},
      `${shown} ${PROBE_SIGNS[result]}`));
  return html("div", {}, html("h3", {}, "The highest load within the limits"),
    list([["set-up"], [sought, "figure"], [rate, "figure"], ["probes"]].map(heading), ranked.map(cell => cellRow(cell,
      html("td", {class: "axis"}, cell.setup[1].split(/(?<= ·) /).map(part => [html("span", {}, part), " "]), cell.best && html("b", {class: "toned pass"}, "best"),
        cell.outcome !== "pass" && html("div", {class: `toned ${cell.tone}`}, cell.outcome)),
      html("td", {class: "figure"}, html("b", {}, cell.seek.shown || "–")),
      html("td", {class: "figure"}, cell.seek.value === null ? "–" : figureField(cell, rate)),
      html("td", {class: "words"}, probes(cell.seek))))),
    html("p", {class: "legend"}, "✓ met the limits. ✕ missed one. ? proves nothing. + marks a load that is only a lower bound."));
}
