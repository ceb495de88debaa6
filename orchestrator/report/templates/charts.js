const NODE_COLOURS = ["#1a9e8f", "#d9822b", "#8a63d2", "#d1568f", "#6a9a23", "#3f8fd9", "#a8793f", "#7f8a99"];

const scale = (low, high, from, to) => value => from + (to - from) * (value - low) / (high - low || 1);
const label = (x, y, anchor, text, more = {}) => svg("text", {x, y, "text-anchor": anchor, ...more}, text);
const rule = (x1, y1, x2, y2, kind = "rule") => svg("line", {x1, y1, x2, y2, class: kind});

function ticks(low, high, most) {
  const rough = (high - low || 1) / most, unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find(times => times * unit >= rough);
  const found = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) found.push(n * step);
  return found;
}

function scatterChart(cells, latency, chosen, choose) {
  const rate = "out tok/s";
  const shown = cells.filter(cell => rate in cell.figures && latency in cell.figures);
  if (!shown.length) return html("p", {class: "quiet"}, "No cell that passed has these figures.");
  const top = key => 1.08 * Math.max(...shown.map(cell => cell.figures[key])) || 1;
  const x = scale(0, top(rate), 50, 480), y = scale(0, top(latency), 215, 20);
  return svg("svg", {viewBox: "0 0 500 250", role: "img", "aria-label": `${latency} against ${rate}`},
    ticks(0, top(rate), 7).map(at => [rule(x(at), 20, x(at), 215), label(x(at), 230, "middle", number(at))]),
    ticks(0, top(latency), 6).map(at => [rule(50, y(at), 480, y(at)), label(44, y(at) + 4, "end", number(at))]),
    label(480, 246, "end", rate), label(0, 10, "start", latency),
    engines.map((name, n) => label(480 - 70 * (engines.length - 1 - n), 10, "end", `● ${name}`, {style: `fill: ${NODE_COLOURS[n]}`})),
    shown.map(cell => svg("circle", {
      style: engines.length > 0 && `--dot: ${NODE_COLOURS[engines.indexOf(axisValue(cell, "engine"))]}`,
      cx: x(cell.figures[rate]), cy: y(cell.figures[latency]), r: shown.length > 100 ? 3 : 5.5,
      class: cell === chosen ? "dot chosen" : "dot", onclick: () => choose(cell),
    }, svg("title", {}, `${cell.id}\n${number(cell.figures[rate])} ${rate}, ${number(cell.figures[latency])} ${latency}`))));
}

function requestBar([index, start, ttft, latency, error], x, y, height) {
  const part = (from, to, kind) =>
    svg("rect", {x: x(from), y, width: Math.max(1.5, x(to) - x(from)), height, class: kind});
  const first = start + (ttft ?? 0), words = error ?? `${number(latency)} s`;
  return svg("g", {}, svg("title", {}, `request ${index}: ${words}`),
    ttft !== null && part(start, first, "wait"), part(first, start + latency, error ? "failed" : "stream"));
}

function timelineChart({requests, telemetry, moment}) {
  const lanes = Object.entries(telemetry), left = 90, right = 1190;
  const times = [
    ...requests.flatMap(one => [one[1], one[1] + one[3]]),
    ...lanes.flatMap(([, nodes]) => Object.values(nodes).flat().map(point => point[0])),
  ];
  // A long start-up would squeeze the requests into a corner.
  const high = Math.max(...times), low = Math.max(Math.min(...times), requests.length ? -high / 4 : -Infinity);
  const x = scale(low, high, left, right), pitch = Math.min(10, 220 / (requests.length || 1));
  const parts = requests.map((one, n) => requestBar(one, x, 20 + n * pitch, Math.max(1, pitch * 0.75)));
  if (requests.length) parts.push(label(left - 8, 29, "end", "requests"));
  let bottom = 26 + requests.length * pitch;
  const names = [...new Set(lanes.flatMap(([, nodes]) => Object.keys(nodes)))];
  const colour = node => NODE_COLOURS[names.indexOf(node) % NODE_COLOURS.length];
  for (const [name, nodes] of lanes) {
    const most = Math.max(1, ...Object.values(nodes).flat().map(point => point[1]));
    const y = scale(0, most, bottom + 42, bottom + 8);
    parts.push(rule(left, y(0), right, y(0)), label(left - 8, bottom + 22, "end", name),
      label(left - 8, bottom + 36, "end", `0–${number(most)}`));
    for (const [node, all] of Object.entries(nodes)) {
      const points = all.filter(([at]) => at >= low).map(([at, value]) => [x(at), y(value)]);
      parts.push(svg("polyline", {points: points.join(" "), stroke: colour(node)}),
        points.length < 30 && points.map(([cx, cy]) => svg("circle", {cx, cy, r: 2, fill: colour(node)})));
    }
    bottom += 46;
  }
  if (moment) {
    const at = x(moment.at), late = at > 800;
    parts.push(rule(at, 2, at, bottom, "moment"), label(at + (late ? -6 : 6), 12, late ? "end" : "start",
      `${moment.label}, ${number(moment.at)} s`, {class: "moment"}));
  }
  return [
    svg("svg", {viewBox: `0 0 1210 ${bottom + 20}`, role: "img", "aria-label": "Requests and telemetry over time"},
      ticks(low, high, 12).map(at =>
        [rule(x(at), 18, x(at), bottom), label(x(at), bottom + 14, "middle", `${number(at)} s`)]), parts),
    html("p", {class: "quiet"}, "Pale: waiting for the first token. Blue: streaming. Red: failed.",
      names.length > 0 && " Nodes:", names.map(node => html("span", {style: `color: ${colour(node)}`}, ` ● ${node}`))),
  ];
}
