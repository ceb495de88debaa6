const stateTones = {broken: "unmet", failing: "unmet", flaky: "inconclusive", fixed: "pass", passing: "pass", unknown: "skipped"};
const metricTitle = metric => metric === "seek_value" ? "load that seek found" : metric;
const slower = new Set(findings.filter(one => one.kind === "step" && one.stands).map(one => one.cell));
const urgency = cell => stateTones[cell.state] === "unmet" ? 0 : slower.has(cell.id) ? 1 : 2;
const cellsInOrder = [...story.cells].sort((a, b) => urgency(a) - urgency(b));
let picked = cellsInOrder.find(cell => slower.has(cell.id)) || cellsInOrder[0];

const runLink = run => story.links[run] ? html("a", {href: story.links[run]}, story.runs[run].name) : story.runs[run].name;
const badges = cell => [
  !(slower.has(cell.id) && cell.state === "passing") && html("span", {class: "badge " + stateTones[cell.state], title: cell.text}, cell.state),
  slower.has(cell.id) && [" ", html("span", {class: "badge unmet"}, "got worse")]];

function folded(items, most, wrap, noun) {
  return [wrap(items.slice(0, most)),
    items.length > most && html("details", {}, html("summary", {}, `${items.length - most} more ${noun}`), wrap(items.slice(most)))];
}

function pick(cell) {
  picked = cell;
  for (const row of byId("cells").querySelectorAll("tbody tr")) row.classList.toggle("picked", row.dataset.cell === cell.id);
  const axes = Object.entries(cell.axes).map(([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`);
  const charts = Object.entries(cell.trends).map(([metric, {better, limit}]) => html("div", {},
    html("h3", {}, metricTitle(metric), html("span", {class: "quiet"},
      [better && `${better} is better`, ...Object.entries(limit).map(bound => bound.join(" "))].filter(Boolean).map(text => " · " + text))),
    trendChart(cell, metric)));
  byId("trends").replaceChildren(html("h2", {}, cell.id, " ", badges(cell)), html("p", {class: "quiet"}, [...axes, cell.text].join(" · ")),
    charts.length ? html("div", {class: "trends"}, charts) : html("p", {}, "No run of this cell passed, so it has no figures."));
  if (byId("trends").querySelector(".beyond")) byId("trends").append(html("p", {class: "quiet"}, "A hollow point lies beyond the scale. Point at it for its value."));
}

function drawCells() {
  const metric = byId("metric").value, words = byId("search").value.toLowerCase().split(/\s+/);
  const shown = cellsInOrder.filter(cell => words.every(word => `${cell.id} ${cell.state} ${JSON.stringify(cell.axes)}`.toLowerCase().includes(word)));
  const heads = [["Cell", 24], ["State", 13], ["Outcome of each run, oldest first", 27], [metricTitle(metric), 24], ["Latest", 12]];
  byId("cells").replaceChildren(!shown.length ? html("p", {class: "quiet"}, "No cell matches.") : html("table", {},
    html("thead", {}, html("tr", {}, heads.map(([text, width]) => html("th", {style: `width:${width}%`, class: text === "Latest" && "latest"}, text)))),
    html("tbody", {}, shown.map(cell => {
      const trend = cell.trends[metric];
      return html("tr", {"data-cell": cell.id, class: cell === picked && "picked", onclick: () => pick(cell)},
        html("td", {}, html("button", {}, cell.id)), html("td", {}, badges(cell)), html("td", {}, outcomeStrip(cell)),
        html("td", {}, trend && sparkline(cell, metric)), html("td", {class: "latest"}, trend && trend.values.at(-1) !== null ? number(trend.values.at(-1)) : "–"));
    }))));
}

function differenceTable(title, differences) {
  if (!differences) return html("p", {class: "quiet"}, `A run has lost its ${title}, so the differences are not known.`);
  if (!differences.length) return html("p", {class: "quiet"}, `Nothing changed in the ${title}.`);
  return folded(differences, 6, some => html("table", {class: "facts"},
    html("tr", {}, [`Changed in the ${title}`, "Before", "After"].map(text => html("th", {}, text))),
    some.map(({key, a, b}) => html("tr", {}, [key, a.join(", ") || "none", b.join(", ") || "none"].map(text => html("td", {}, text))))), "differences");
}

const nextStep = ({command, text}) => [command && html("pre", {}, command), text && html("p", {class: command ? "quiet" : false}, text)];

function changeCard(change) {
  const lead = change.findings.find(one => one.bisect.command) || change.findings[0];
  const showCell = id => () => { pick(story.cells.find(cell => cell.id === id)); byId("trends").scrollIntoView(); };
  const items = change.findings.map(one => html("li", {class: toneOf(one)}, html("button", {onclick: showCell(one.cell)}, one.cell), ": ", one.text));
  const others = change.findings.filter(one => one.bisect.command && one.bisect.command !== lead.bisect.command);
  const first = change.findings[0];
  return html("div", {class: "change " + (first.worse && !first.stands ? "inconclusive" : toneOf(first))},
    html("h3", {}, runLink(change.run), html("span", {class: "quiet"}, ` · ${when(change.run)} UTC`, change.previous !== null && [" · after ", runLink(change.previous)])),
    folded(items, 6, some => html("ul", {}, some), "findings"),
    change.previous !== null && [differenceTable("lock", change.lock), differenceTable("settings", change.settings)],
    lead.bisect.command && html("p", {}, html("b", {}, "Run next")), nextStep(lead.bisect),
    others.length > 0 && html("details", {}, html("summary", {}, "Commands for the other findings"),
      others.map(one => html("div", {}, html("p", {}, `${one.cell}: ${one.text}`), nextStep(one.bisect)))));
}

fill(byId("notices"), {}, story.notices.length ? folded(story.notices, 3, some => html("div", {}, some.map(notice =>
  html("p", {class: "callout " + (notice.kind === "damaged" ? "inconclusive" : "skipped")}, notice.left_out && "Left out: ", notice.text))), "folders") : []);
fill(byId("metric"), {}, [...new Set(story.cells.flatMap(cell => Object.keys(cell.trends)))].map(metric => html("option", {value: metric}, metricTitle(metric))));
fill(byId("legend"), {}, Object.entries({pass: "pass", unmet: "not as expected", expected: "expected failure", inconclusive: "inconclusive", skipped: "skipped"})
  .map(([tone, text]) => html("span", {}, html("i", {class: tone}), text)));
fill(byId("changes"), {}, story.changes.length ? story.changes.map(changeCard).reverse() : [html("p", {}, "No metric stepped, no cell broke, and no signature came.")]);
byId("search").oninput = byId("metric").onchange = drawCells;
drawCells();
if (picked) pick(picked);
