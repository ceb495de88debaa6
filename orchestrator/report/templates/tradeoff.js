// Throughput against speed per user or a latency: a line for each set-up, the Pareto front and the limits.
const PER_GPU = "tok/s per GPU", SPEED = "tok/s per user";
const AXIS_TITLES = {
  [PER_GPU]: "Throughput (output tokens/s per GPU)", "out tok/s": "Throughput (output tokens/s)",
  [SPEED]: "Speed per user (tokens/s, 1000 / median TPOT)",
};
const MOST_NAMED = 16, MOST_LIMITS = 3, MOST_LOADS = 24;
const axisTitle = name => AXIS_TITLES[name] ?? name.replace(/ ms$/, " (ms)");
const limitWords = ([min, max]) => [min !== null && `≥ ${min}`, max !== null && `≤ ${max}`].filter(Boolean).join(", ");

function pointsOf(cell) {
  if (!cell.seek) {
    const missed = cell.outcome.startsWith("missed");
    return [{cell, figures: cell.figures, shown: cell.setup[2], missed, why: cell.unmet, stands: true}];
  }
  // A load that was probed twice is drawn once: as the cell's result, or else as its last probe.
  const probes = new Map(cell.seek.points.map(point => [point.load, point]));
  const result = cell.seek.points.find(one => one.folder === cell.folder && one.load === cell.seek.value);
  if (result) probes.set(result.load, result);
  return [...probes.values()].map(({load, shown, result, why, partial, figures}) => ({
    cell, figures: load === cell.seek.value ? {...figures, ...cell.figures} : figures,
    shown, partial, missed: result === "missed", doubtful: result === "unknown", why: [why],
    stands: load === cell.seek.value,
  }));
}

function paretoFront(points, across) {
  const gain = point => (across === SPEED ? 1 : -1) * point.figures[across];
  const sound = points.filter(point => point.cell.tone === "pass" && !(point.missed || point.partial || point.doubtful));
  let most = -Infinity;
  return sound.sort((a, b) => gain(b) - gain(a) || b.figures[rate] - a.figures[rate])
    .filter(point => point.figures[rate] > most && (most = point.figures[rate], true));
}

// A limit on the time per token is a least speed.
function limitLines(some, across) {
  const found = new Map();
  for (const [name, [min, max]] of some.flatMap(cell => Object.entries(cell.limits))) {
    const add = (at, floor, bounds) => {
      const text = name.endsWith(" ms") ? `${name.slice(0, -3)} ${limitWords(bounds)} ms` : `${name} ${limitWords(bounds)}`;
      found.set(text, {text, at, floor, upright: name !== rate});
    };
    if (name === across || name === rate) {
      if (min !== null) add(min, true, [min, null]);
      if (max !== null) add(max, false, [null, max]);
    } else if (across === SPEED && name.startsWith("TPOT ") && max > 0) add(1000 / max, true, [null, max]);
  }
  return [...found.values()].slice(0, MOST_LIMITS);
}

function setupsOf(points, front) {
  const lines = new Map();
  for (const point of points) {
    const [line, name] = point.cell.setup;
    if (!lines.has(line)) lines.set(line, {name, points: []});
    lines.get(line).points.push(point);
  }
  const all = [...lines.values()], onFront = new Set(front);
  const merit = ({points}) => points.filter(point => onFront.has(point)).length + 1000 * points.some(({cell}) => cell.best);
  const named = new Set(all.length <= MOST_NAMED ? all
    : all.filter(merit).sort((a, b) => merit(b) - merit(a)).slice(0, COLOURS));
  [...named].forEach((setup, n) => setup.style = colour(n));
  const load = point => parseFloat(point.shown) || Infinity;
  for (const setup of all) {
    setup.points.sort((a, b) => load(a) - load(b) || 0);
    if (setup.points.some(({cell}) => cell === chosen)) setup.style ??= "color: var(--ink)";
  }
  return all;
}

function pointMark(point, across, size) {
  const {cell, at: [cx, cy], figures} = point;
  const kind = ["dot", ...["missed", "partial", "doubtful"].filter(key => point[key])].join(" ");
  const title = svg("title", {}, [`${cell.setup[1]}${point.shown && `, at a load of ${point.shown}`}`,
    `${number(figures[rate])} ${rate}, ${number(figures[across])} ${across}`, ...point.why, ...cell.notes].filter(Boolean).join("\n"));
  const shared = {class: kind, onclick: () => visit(cell)}, span = 2 * size;
  return point.missed
    ? svg("path", {d: `M${cx - size} ${cy - size}l${span} ${span}m0 ${-span}l${-span} ${span}`, ...shared}, title)
    : svg("circle", {cx, cy, r: size + 0.5, ...shared}, title);
}

function limitMark({text, at, floor, upright}, x, y, frame, labels) {
  const {left, right, top, bottom} = frame, where = upright ? x(at) : y(at);
  const ends = upright ? [[where, top], [where, bottom]] : [[left, where], [right, where]];
  const [from, to] = upright ? (floor ? [left, where] : [where, right]) : floor ? [where, bottom] : [top, where];
  const area = upright ? {x: from, width: to - from, y: top, height: bottom - top} : {y: from, height: to - from, x: left, width: right - left};
  const anchors = [0.03, 0.97, 0.1, 0.9, 0.2, 0.8].map(share => [0, 1].map(n => ends[0][n] + share * (ends[1][n] - ends[0][n])));
  labels.avoid(ends);
  return {
    shape: [svg("rect", {...area, class: "slo"}), rule(...ends.flat(), "slo")],
    tag: labels.place(text, anchors, [4], "slo"),
  };
}

function tradeoffChart(some, across, width) {
  const points = some.flatMap(pointsOf).filter(({figures}) => rate in figures && across in figures);
  if (!points.length) return html("p", {class: "quiet"}, "No cell that passed has these figures.");
  const front = paretoFront(points, across), setups = setupsOf(points, front), named = setups.filter(setup => setup.style);
  const most = name => Math.max(...points.map(point => point.figures[name]));
  // A limit far from every point would squeeze them into a corner.
  const limits = limitLines(some, across).filter(({at, upright}) => at > 0 && at <= 3 * most(upright ? across : rate));
  const end = (name, upright) => 1.12 * Math.max(most(name), ...limits.filter(one => one.upright === upright).map(one => one.at)) || 1;
  const height = Math.min(460, Math.max(340, 0.72 * width)), frame = {left: 48, right: width - 12, top: 24, bottom: height - 40};
  const xEnd = end(across, true), yEnd = end(rate, false);
  const x = scale(0, xEnd, frame.left, frame.right), y = scale(0, yEnd, frame.bottom, frame.top);
  const labels = new Labels(frame), size = points.length > 100 ? 2.5 : 4;
  const path = along => along.map(point => point.at), steady = setup => setup.points.filter(point => !point.partial);
  for (const point of points) point.at = [x(point.figures[across]), y(point.figures[rate])];
  for (const setup of named) {
    labels.taken.push(...setup.points.map(point => around(point.at, size + 1)));
    labels.avoid(path(steady(setup)), setup);
  }
  const ringed = points.filter(point => point.stands && point.cell === chosen);
  const slos = limits.map(limit => limitMark(limit, x, y, frame, labels));
  const best = points.filter(point => point.stands && point.cell.best)
    .map(point => labels.place(`best: ${point.shown}`, [point.at], [10, 24], "name", {style: "color: var(--ink)"}));
  for (const setup of named) {
    const along = path(steady(setup).length ? steady(setup) : setup.points);
    setup.text = cutTo(0.6 * (frame.right - frame.left), setup.name, 600);
    setup.tag = labels.place(setup.text, [along[0], ...along.slice(1).reverse()].slice(0, 8), [10, 24, 44, 70, 100], "name", setup);
  }
  // Among many points, only the chosen cell's line has its loads.
  const loads = named.filter(setup => points.length <= MOST_LOADS || setup.points.some(({cell}) => cell === chosen))
    .flatMap(setup => setup.points.filter(point => point.shown && !(point.stands && point.cell.best))
      .map(point => labels.place(point.shown, [point.at], [8], "load", setup))).filter(Boolean);
  const drawn = setup => svg("g", {style: setup.style ?? false, class: !setup.style && "faint"},
    steady(setup).length > 1 && svg("polyline", {points: path(steady(setup)).join(" "), class: "setup"}),
    setup.points.map(point => pointMark(point, across, size)));
  const key = (shown, text) => shown && html("span", {}, text);
  return html("div", {},
    svg("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${axisTitle(rate)} against ${axisTitle(across)}`},
      ticks(0, xEnd, width / 80).map(at => [rule(x(at), frame.top, x(at), frame.bottom), label(x(at), frame.bottom + 15, "middle", number(at))]),
      ticks(0, yEnd, 7).map(at => [rule(frame.left, y(at), frame.right, y(at)), label(frame.left - 6, y(at) + 4, "end", number(at))]),
      label(frame.right, height - 6, "end", axisTitle(across), {class: "title"}), label(0, 11, "start", axisTitle(rate), {class: "title"}),
      slos.map(one => one.shape), front.length > 0 && svg("polyline", {points: path([front[0], ...front]).join(" "), class: "front"}),
      setups.filter(setup => !setup.style).map(drawn), [...named].sort((a, b) => a.points[0].cell.best - b.points[0].cell.best).map(drawn),
      ringed.map(({at: [cx, cy]}) => svg("circle", {cx, cy, r: size + 4, class: "ring"})),
      slos.map(one => one.tag), best, named.map(setup => setup.tag), loads),
    html("p", {class: "legend"}, named.filter(setup => !setup.tag || setup.text !== setup.name)
      .map(setup => html("span", {style: setup.style}, `● ${setup.name}`))),
    html("p", {class: "legend"},
      key(front.length > 0, `Grey band: the Pareto front${points.some(point => point.missed) ? " within the limits" : ""}.`),
      key(loads.length > 0, "Numbers: the load."), key(points.some(point => point.missed), "✕ missed a limit."),
      key(points.some(point => point.partial), "Pale: a partial probe."), key(points.some(point => point.doubtful), "○ proves nothing."),
      key(named.length < setups.length, `${named.length} of ${setups.length} set-ups are named. Filter the cells to see others.`)));
}
