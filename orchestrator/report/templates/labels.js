// Labels take the best free place near their points. One that finds none is left out, so that none overlaps another.
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, weight = 400) {
  ruler.font = `${weight} 11px system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

function cutTo(room, text, weight) {
  let cut = text;
  for (let keep = text.length >> 1; keep > 1 && textWidth(cut, weight) > room; keep--) cut = `${text.slice(0, keep)}…${text.slice(-keep)}`;
  return cut;
}

const around = ([x, y], reach) => ({left: x - reach, right: x + reach, top: y - reach, bottom: y + reach});
const touches = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const SIDES = [[1, 0], [1, -1], [0, -1], [-1, -1], [1, 1], [-1, 0], [0, 1], [-1, 1]];

class Labels {
  constructor(frame) {
    Object.assign(this, {frame, taken: [], strokes: []});
  }

  // A name may cross a line, but would rather not, and keeps away from those of other owners.
  avoid(points, owner) {
    points.slice(1).forEach(([x, y], n) => {
      const [fromX, fromY] = points[n], steps = Math.ceil(Math.hypot(x - fromX, y - fromY) / 8) || 1;
      for (let step = 0; step <= steps; step++) {
        const at = [fromX + (x - fromX) * step / steps, fromY + (y - fromY) * step / steps];
        this.strokes.push({owner, on: around(at, 2), near: around(at, 12)});
      }
    });
  }

  // Earlier anchors and shorter gaps are preferred. A label at a distance gets a leader.
  place(text, anchors, gaps, kind, owner = {}) {
    const width = textWidth(text, kind === "name" ? 600 : 400) + 2, height = 14, {frame} = this;
    let best;
    anchors.forEach((anchor, rank) => gaps.forEach(gap => SIDES.forEach(([dx, dy], side) => {
      const reach = dx && dy ? gap * 0.8 : gap, end = [anchor[0] + dx * reach, anchor[1] + dy * reach];
      const left = end[0] + (dx - 1) * width / 2, top = end[1] + (dy - 1) * height / 2;
      const box = {left, top, right: left + width, bottom: top + height};
      let cost = gap / 4 + rank / 2 + side / 10;
      if (best && cost >= best.cost) return;
      if (left < frame.left || box.right > frame.right || top < frame.top || box.bottom > frame.bottom) return;
      if (this.taken.some(other => touches(box, other))) return;
      const near = this.strokes.filter(stroke => touches(box, stroke.near));
      const crossed = near.filter(stroke => touches(box, stroke.on)).length;
      if (crossed && kind === "load") return;
      cost += 3 * crossed + 2 * near.filter(stroke => stroke.owner !== owner).length;
      if (!best || cost < best.cost) best = {cost, box, anchor, end, gap};
    })));
    if (!best) return null;
    this.taken.push(best.box);
    if (best.gap > 12) this.avoid([best.anchor, best.end], owner);
    return svg("g", {style: owner.style ?? false}, best.gap > 12 && rule(...best.anchor, ...best.end, "leader"),
      label(best.box.left + 1, best.box.bottom - 3, "start", text, {class: `tag ${kind}`}));
  }
}
