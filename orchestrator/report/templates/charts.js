const COLOURS = 8;
const colour = n => `color: var(--c${n % COLOURS})`;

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

function requestBar([index, start, ttft, latency, error], x, y, height) {
  const part = (from, to, kind) =>
    svg("rect", {x: x(from), y, width: Math.max(1.5, x(to) - x(from)), height, class: kind});
  const first = start + (ttft ?? 0), words = error ?? `${number(latency)} s`;
  return svg("g", {}, svg("title", {}, `request ${index}: ${words}`),
    ttft !== null && part(start, first, "wait"), part(first, start + latency, error ? "failed" : "stream"));
}

function timelineChart({requests, telemetry, server, moment}, width) {
  const lanes = [...Object.entries(server), ...Object.entries(telemetry)], left = 88, right = width - 16;
  const times = [
    ...requests.flatMap(one => [one[1], one[1] + one[3]]),
    ...lanes.flatMap(([, lines]) => Object.values(lines).flat().map(point => point[0])),
  ];
  // A long start-up would squeeze the requests into a corner.
  const high = Math.max(...times), low = Math.max(Math.min(...times), requests.length ? -high / 4 : -Infinity);
  const x = scale(low, high, left, right), pitch = Math.min(10, 220 / (requests.length || 1));
  const parts = requests.map((one, n) => requestBar(one, x, 20 + n * pitch, Math.max(1, pitch * 0.75)));
  if (requests.length) parts.push(label(left - 8, 29, "end", "requests"));
  let bottom = 26 + requests.length * pitch;
  const namesIn = series => [...new Set(Object.values(series).flatMap(Object.keys))];
  const engines = namesIn(server), nodes = namesIn(telemetry);
  for (const [name, lines] of lanes) {
    const most = Math.max(0, ...Object.values(lines).flat().map(point => point[1]));
    const y = scale(0, name === "KV cache %" ? 100 : most || 1, bottom + 42, bottom + 8);
    parts.push(rule(left, y(0), right, y(0)), label(left - 8, bottom + 22, "end", name),
      label(left - 8, bottom + 36, "end", name === "KV cache %" ? `peak ${number(most)}` : most ? `0–${number(most)}` : "0"));
    for (const [owner, all] of Object.entries(lines)) {
      const points = all.filter(([at]) => at >= low).map(([at, value]) => [x(at), y(value)]);
      const style = colour(name in server ? engines.indexOf(owner) : engines.length + nodes.indexOf(owner));
      parts.push(svg("g", {style, class: name in server && "engine"}, svg("title", {}, `${name}: ${owner}`),
        svg("polyline", {points: points.join(" "), stroke: "currentColor"}),
        points.length < 30 && points.map(([cx, cy]) => svg("circle", {cx, cy, r: 2, fill: "currentColor"}))));
    }
    bottom += 46;
  }
  if (moment) {
    const at = x(moment.at), text = `${moment.label}, ${number(moment.at)} s`, room = textWidth(text) + 6;
    parts.push(rule(at, 16, at, bottom, "moment"),
      label(Math.max(0, Math.min(at, width - room)), 12, "start", text, {class: "moment"}));
  }
  const key = (title, names, first) => names.length > 0 && html("p", {class: "legend"}, html("span", {}, title),
    names.map((name, n) => html("span", {style: colour(first + n)}, `● ${name}`)));
  return [
    svg("svg", {viewBox: `0 0 ${width} ${bottom + 20}`, role: "img", "aria-label": "Requests and telemetry over time"},
      ticks(low, high, (right - left) / 80).map(at =>
        [rule(x(at), 18, x(at), bottom), label(x(at), bottom + 14, "middle", `${number(at)} s`)]), parts),
    requests.length > 0 && html("p", {class: "legend"}, "Pale: waiting for the first token. Blue: streaming. Red: failed."),
    key("The server's figures:", engines, 0), key("Nodes:", nodes, engines.length),
  ];
}
