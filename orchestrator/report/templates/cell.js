const signed = percent => `${percent > 0 ? "+" : ""}${percent.toFixed(1)}%`;
const spaced = name => name.replaceAll("_", " ");
const facts = (header, rows) => header.length > 0 && html("table", {class: "facts"},
  html("tr", {}, header.map(text => html("th", {}, text))),
  rows.map(row => html("tr", {}, row.map(text => html("td", {}, text)))));

function causeView(cell) {
  if (cell.tone === "pass") return cell.advice.map(text => html("p", {class: "quiet"}, text));
  return html("div", {class: `callout ${cell.tone}`},
    cell.root_cause && [html("b", {}, cell.category), html("pre", {}, cell.root_cause)],
    [cell.reason === cell.root_cause ? "" : cell.reason, ...cell.unmet].map(text => text && html("p", {}, text)),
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
      timelineChart(timeline)],
    stacks && [html("h3", {}, "Folded stacks · ", link(`${folder}/stacks.txt`, "whole file")), html("pre", {}, stacks)],
    logs.length > 0 && [html("h3", {}, roles.length ? "Logs by replica" : "Logs by node"), logs.map(log => logView(log, folder))],
  ];
}

function cellView(cell) {
  const figures = Object.entries(cell.figures).map(([name, value]) => [name, number(value)]);
  const pairs = [...cell.axes, ...figures];
  const folders = cell.folders.length ? cell.folders : [cell.folder].filter(Boolean);
  return html("div", {},
    html("div", {class: "bar"}, html("h2", {}, cell.id, " ", html("span", {class: `badge ${cell.tone}`}, cell.outcome)),
      folders.map(folder => link(folder, `attempt ${folder.split("/").pop()}`))),
    facts(pairs.map(pair => pair[0]), [pairs.map(pair => pair[1])]),
    causeView(cell), cell.against && baselineView(cell.against), evidenceView(cell));
}
