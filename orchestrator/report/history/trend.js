// Drawings of one cell over all runs. Run n is at the same share of the width in each.
const story = JSON.parse(byId("data").textContent);
const runCount = story.runs.length;
const findings = story.changes.flatMap(change => change.findings);
const when = run => story.runs[run].time.slice(0, 16).replace("T", " ");
const toneOf = finding => finding.worse ? "unmet" : finding.worse === false ? "pass" : "expected";
const stepsOf = (cell, metric) => findings.filter(one => one.cell === cell.id && one.details.metric === metric);
const sizeOf = ({percent, after, before}) =>
  (after > before ? "+" : "−") + (percent === null ? number(Math.abs(after - before)) : Math.abs(percent).toFixed(1) + "%");

function outcomeTone(cell, run) {
  const outcome = cell.outcomes[run];
  if (cell.failed.includes(run)) return "unmet";
  return ["pass", "inconclusive", "skipped"].includes(outcome) ? outcome : outcome && "expected";
}

function outcomeStrip(cell) {
  // A year of a hundred cells is too many shapes, so like neighbours become one.
  const spans = [], apart = runCount <= 90;
  cell.outcomes.forEach((outcome, run) => {
    const tone = outcomeTone(cell, run), last = spans.at(-1);
    if (!apart && last && last.tone === tone && last.outcome === outcome) last.to = run;
    else spans.push({tone, outcome, from: run, to: run});
  });
  return svg("svg", {class: "strip", viewBox: `0 0 ${runCount} 1`, preserveAspectRatio: "none", role: "img", "aria-label": cell.text},
    spans.filter(span => span.tone).map(({tone, outcome, from, to}) =>
      svg("rect", {class: tone, x: from, y: 0, width: to - from + (apart ? 0.85 : 1), height: 1},
        svg("title", {}, `${story.runs[from].name}${to > from ? " to " + story.runs[to].name : ""}: ` +
          (tone === "unmet" && outcome === "pass" ? "missed what was expected" : outcome)))));
}

function rangeOf(values) {
  // At least a tenth of the level, so that a quiet series looks quiet.
  const low = Math.min(...values), high = Math.max(...values), middle = (low + high) / 2;
  const half = Math.max((high - low) * 0.56, Math.abs(middle) * 0.05) || 1;
  return [low >= 0 ? Math.max(0, middle - half) : middle - half, middle + half];
}

function usualRange(values) {
  // A wild run must not flatten the rest, unless it is one of the latest. What lies beyond this range is drawn at its edge.
  const middles = values.slice(4).map((_, n) => values.slice(n, n + 5).sort((a, b) => a - b)[2]);
  const [low, high] = rangeOf(values.length < 8 ? values : middles), room = (high - low) / 2;
  return rangeOf(values.filter((value, n) => n >= values.length - 3 || (value >= low - room && value <= high + room)));
}
const within = (low, high, value) => Math.min(high, Math.max(low, value));

const measured = trend => trend.values.flatMap((value, run) => value === null ? [] : [[run, value]]);
const seriesPath = (points, x, y) => svg("path", {class: "series", d: points.map(([run, value], n) =>
  `${n && points[n - 1][0] === run - 1 ? "L" : "M"}${x(run).toFixed(1)} ${y(value).toFixed(1)}h.2`).join("")});

function sparkline(cell, metric) {
  const points = measured(cell.trends[metric]), [low, high] = usualRange(points.map(point => point[1]));
  const x = run => 300 * (run + 0.5) / runCount, y = value => 25 - 24 * (within(low, high, value) - low) / (high - low);
  return svg("svg", {viewBox: "0 0 300 26", preserveAspectRatio: "none"}, seriesPath(points, x, y),
    stepsOf(cell, metric).map(step => svg("line", {class: "step " + toneOf(step), x1: x(step.run - 0.5), x2: x(step.run - 0.5), y1: 0, y2: 26})));
}

function roundTicks(low, high) {
  const rough = (high - low) / 4, power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find(factor => factor * power >= rough * 0.8), ticks = [];
  for (let n = Math.ceil(low / gap); n * gap <= high; n++) ticks.push(+(n * gap).toPrecision(10));
  return ticks;
}

function trendChart(cell, metric) {
  const trend = cell.trends[metric], points = measured(trend), steps = stepsOf(cell, metric);
  const [near, far] = usualRange(points.map(point => point[1]));
  const bounds = Object.entries(trend.limit).filter(([, at]) => at > near - 2 * (far - near) && at < far + 2 * (far - near));
  const [low, high] = rangeOf([near, far, ...bounds.map(bound => bound[1])]);
  const left = 52, right = 632, top = 18, bottom = 150;
  const x = run => left + (right - left) * (run + 0.5) / runCount, y = value => bottom - (bottom - top) * (within(low, high, value) - low) / (high - low);
  const across = (kind, from, to, value) => svg("line", {class: kind, x1: from, x2: to, y1: y(value), y2: y(value)});
  const edges = [points[0][0], ...steps.map(step => step.run), points.at(-1)[0] + 1];
  const levels = steps.length ? [steps[0].details.before, ...steps.map(step => step.details.after)] : [];
  const dated = [...new Set([0, 1, 2, 3].map(n => Math.round(n * (runCount - 1) / 3)))];
  const oneDay = when(0).slice(0, 10) === when(runCount - 1).slice(0, 10);
  return svg("svg", {viewBox: "0 0 640 180", role: "img", "aria-label": `${metric} of ${cell.id} in each run`},
    roundTicks(low, high).map(tick => [across("rule", left, right, tick), svg("text", {x: left - 6, y: y(tick) + 4, "text-anchor": "end"}, String(tick))]),
    dated.map(run => svg("text", {x: x(run), y: 176, "text-anchor": run === 0 ? "start" : run === runCount - 1 ? "end" : "middle"},
      oneDay ? when(run).slice(11) : when(run).slice(0, 10))),
    bounds.map(([side, at]) => [across("bound", left, right, at), svg("text", {class: "bound", x: right, y: y(at) - 4, "text-anchor": "end"}, `${side} ${at}`)]),
    steps.map(step => {
      const [from, to] = step.details.between, at = x(step.run - 0.5), tone = toneOf(step);
      return [to - from > 1 && svg("rect", {class: "blur " + tone, x: x(from), width: x(to) - x(from), y: top, height: bottom - top}),
        svg("line", {class: "step " + tone, x1: at, x2: at, y1: top - 3, y2: bottom}),
        svg("text", {class: "step " + tone, x: Math.min(at, right - 18), y: 11, "text-anchor": "middle"}, sizeOf(step.details))];
    }),
    seriesPath(points, x, y),
    levels.map((level, n) => across("level", x(edges[n] - 0.5), x(edges[n + 1] - 0.5), level)),
    points.map(([run, value]) => svg("circle", {class: value < low || value > high ? "point beyond" : "point", cx: x(run), cy: y(value), r: runCount > 90 ? 1.4 : 2.6},
      svg("title", {}, `${story.runs[run].name}, ${when(run)}: ${number(value)}`))),
    svg("g", {class: "strip"}, cell.failed.map(run => svg("rect", {class: "unmet", x: x(run - 0.42), y: bottom + 4, width: Math.max(1, x(0.84) - x(0)), height: 5},
      svg("title", {}, `${story.runs[run].name}: ${cell.outcomes[run]}`)))));
}
