const signed = percent => `${percent > 0 ? "+" : ""}${percent.toFixed(1)}%`;
const spaced = name => name.replaceAll("_", " ");
const facts = (header, rows) => header.length > 0 && html("table", {class: "facts"},
  html("tr", {}, header.map(text => html("th", {}, text))),
  rows.map(row => html("tr", {}, row.map(text => html("td", {}, text)))));

function causeView(cell) {
  if (cell.tone === "pass") return cell.advice.map(text => html("p", {class: "quiet"}, text));
  return html("div", {class: `callout ${cell.tone}`},
    cell.root_cause && [html("b", {}, cell.category), html("pre", {}, cell.root_cause)],
    [cell.reason === cell.root_cause || /^passed \d+ of \d+$/.test(cell.reason) ? "" : cell.reason, ...cell.unmet].map(text => text && html("p", {}, text)),
    cell.where && html("p", {}, "At ", link(`${cell.folder}/${cell.where.replace(/:\d+$/, "")}`, cell.where),
      cell.ranks && `, on ${cell.ranks}`, cell.signature && ` · signature ${cell.signature}`),
    cell.advice.map(text => html("p", {class: "quiet"}, text)));
}

function baselineView({state, detail, changes}) {
  return [
    html("h3", {}, `Against the baseline: ${spaced(state)}`), detail && html("p", {}, detail),
    changes.length > 0 && facts(["metric", "baseline", "this run", "change", "interval", "finding"], changes.map(one =>
      [one.metric, number(one.a), number(one.b), signed(one.percent), one.interval?.map(signed).join(" to "),
        spaced(one.finding)])),
  ];
}

function logView(log, folder) {
  const lines = log.lines.map((line, n) => {
    const text = `${log.first ? String(log.first + n).padStart(5) + "  " : ""}${line}\n`;
    return log.first + n === log.cause ? html("mark", {}, text) : text;
  });
  return html("details", {open: log.open && ""},
    html("summary", {title: log.file}, log.label, html("span", {class: "quiet"}, log.cause ? " around the cause · " : " last lines · "),
      link(`${folder}/${log.file}`, "whole file")),
    lines.length > 0 && html("pre", {}, lines));
}

function evidenceView({evidence, folder, replica}) {
  if (!evidence) return folder && html("p", {class: "quiet"},
    "To keep this page small, this cell's timeline and logs are only in ", link(folder, "its folder"), ".");
  const {timeline, stacks, logs, roles} = evidence, shown = timeline?.requests.length;
  return [
    roles.length > 0 && [html("h3", {}, "Roles"), facts(["replica", "role", "runs on"],
      roles.map(([name, ...rest]) => [name === replica ? html("b", {class: "culprit"}, `${name}, which failed`) : name, ...rest]))],
    timeline && [html("h3", {}, "Timeline", shown < timeline.total && ` (${shown} of ${timeline.total} requests)`),
      timelineChart(timeline, Math.max(300, byId("cell").clientWidth - 32))],
    stacks && [html("h3", {}, "Folded stacks · ", link(`${folder}/stacks.txt`, "whole file")), html("pre", {}, stacks)],
    logs.length > 0 && [html("h3", {}, roles.length ? "Logs by replica" : "Logs by node"), logs.map(log => logView(log, folder))],
  ];
}

function probesView({vary, text, value, points}, limits, reason) {
  const names = [...new Set([rate, SPEED, ...Object.keys(limits)])].filter(name => points.some(one => name in one.figures));
  return [html("h3", {}, "Probes, in the order that they ran"), text !== reason && html("p", {}, text),
    list([["probe"], [lastPart(vary), "figure"], ["result"], ...names.map(name => [name, "figure"]), ["why"]].map(heading),
      points.map((point, n) => html("tr", {}, html("td", {}, link(point.folder, String(n + 1))),
        html("td", {class: "figure"}, point.load === value ? html("b", {}, point.shown) : point.shown),
        html("td", {class: `toned ${PROBE_TONES[point.result]}`}, point.result, point.partial && ", partial"),
        names.map(name => html("td", {class: "figure"}, name in point.figures && !point.partial ? number(point.figures[name]) : "–")),
        html("td", {class: "words"}, point.why))))];
}

function figurePair(cell, name) {
  const [, low, high] = cell.spread[name] ?? [], limit = cell.limits[name];
  const aside = [low !== undefined && `${number(low)} to ${number(high)}`, limit && `limit ${limitWords(limit)}`].filter(Boolean);
  return [name, [html("span", {class: name in cell.missed && "culprit"}, number(cell.figures[name])),
    aside.length > 0 && html("small", {class: "quiet"}, ` (${aside.join("; ")})`)]];
}

function cellView(cell) {
  const pairs = some => some.length > 0 && html("dl", {class: "pairs"},
    some.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
  const folders = cell.folders.length && !cell.seek ? cell.folders : [cell.folder].filter(Boolean);
  return html("div", {},
    html("div", {class: "bar"}, html("h2", {}, cell.id, " ", html("span", {class: `badge ${cell.tone}`}, cell.outcome)),
      folders.map(folder => link(folder, `attempt ${folder.split("/").pop()}`))),
    pairs(cell.axes), pairs(Object.keys(cell.figures).map(name => figurePair(cell, name))), causeView(cell),
    cell.notes.length > 0 && html("div", {class: "callout inconclusive notes"}, cell.notes.map(text => html("p", {}, text))),
    cell.seek && probesView(cell.seek, cell.limits, cell.tone === "pass" ? "" : cell.reason), cell.against && baselineView(cell.against), evidenceView(cell));
}
