
"use strict";
// Draws a DS graph as SVG. Nodes stand in columns by their distance from a root, and links run from
// a field's row to the head of a node.

const ROW = 16, CHARACTER = 6.7, PADDING = 6, COLUMN_GAP = 70, NODE_GAP = 18, MARGIN = 20;
const LINE_LENGTH = 30, COLUMN_HEIGHT = 520;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const signed = offset => (offset > 0 ? `+${offset}` : offset < 0 ? `${offset}` : "");
const andMore = (shown, count) => (count > shown.length ? [...shown, `(${count - shown.length} more)`] : shown);

function wrap(words) {
  const lines = [];
  for (const word of words) {
    const short = word.length > LINE_LENGTH ? `${word.slice(0, LINE_LENGTH - 1)}…` : word;
    if (lines.length && lines.at(-1).length + short.length < LINE_LENGTH) lines.push(`${lines.pop()} ${short}`);
    else lines.push(short);
  }
  return lines;
}

// The text and size of a node's box. Its head names it, and each row below is a field.
function measure(node, id) {
  const [fieldCount, symbolCount, valueCount] = node.counts;
  const head = [
    ...wrap([`n${id}:`, ...node.flags, ...(node.stride > 1 ? [`stride=${node.stride}`] : [])]),
    ...wrap(andMore(node.symbols, symbolCount)),
    ...wrap(andMore(node.values.map(([name, offset]) => name + signed(offset)), valueCount)),
  ];
  const fields = node.fields.map(([offset, size, types, to, at]) => {
    const type = types.length ? types.join(" ") : size === null ? "…" : `${size} bytes`;
    return `${offset}: ${type}${to === null ? "" : ` → n${to}${signed(at)}`}`;
  });
  const lines = [...head, ...andMore(fields, fieldCount)];
  const width = Math.max(...lines.map(line => line.length)) * CHARACTER + 2 * PADDING;
  return { node, lines, headRows: head.length, width, height: lines.length * ROW, links: node.fields.map(field => field[3]) };
}

// Gives each box its place, and returns the size of the whole.
function arrange(boxes) {
  const linked = new Set(boxes.flatMap((box, id) => box.links.filter(to => to !== id)));
  const roots = boxes.filter((_, id) => !linked.has(id));
  const ranks = [];
  for (const root of [...roots, ...boxes]) {
    if (root.rank !== undefined) continue;
    root.rank = 0;
    const queue = [root];
    for (const box of queue) {
      (ranks[box.rank] ??= []).push(box);
      for (const next of box.links.map(to => boxes[to])) {
        if (next && next.rank === undefined) { next.rank = box.rank + 1; queue.push(next); }
      }
    }
  }
  let x = MARGIN, bottom = 0;
  for (const rank of ranks) {
    // Those with links come last and in one column, so that no box hides what they point to.
    const hasLinks = box => Number(box.links.some(to => boxes[to]));
    const firstLinked = rank.find(hasLinks), linkedHeight = rank.filter(hasLinks).reduce((sum, box) => sum + box.height + NODE_GAP, 0);
    let y = MARGIN, width = 0;
    for (const box of rank.sort((a, b) => hasLinks(a) - hasLinks(b))) {
      const needs = box === firstLinked ? linkedHeight : hasLinks(box) ? -Infinity : box.height;
      if (y > MARGIN && y + needs > COLUMN_HEIGHT) { x += width + 2 * NODE_GAP; y = MARGIN; width = 0; }
      Object.assign(box, { x, y });
      y += box.height + NODE_GAP;
      width = Math.max(width, box.width);
      bottom = Math.max(bottom, y);
    }
    x += width + COLUMN_GAP;
  }
  return { width: x, height: bottom };
}

function drawLinks(box, boxes) {
  return box.links.flatMap((to, index) => {
    const target = boxes[to];
    if (!target) return [];
    const x = box.x + box.width, y = box.y + (box.headRows + index + 0.5) * ROW, endY = target.y + ROW / 2;
    const isForward = target.x > x;
    const endX = isForward ? target.x : target.x + target.width;
    const d = `M${x},${y} C${x + 40},${y} ${endX + (isForward ? -40 : 40)},${endY} ${endX},${endY}`;
    return [shape("path", { class: "link", d, "marker-end": "url(#arrow)" })];
  });
}

function drawBox({ node, lines, headRows, x, y, width, height }) {
  return shape("g", { class: "node", transform: `translate(${x},${y})` },
    shape("rect", { width, height }),
    shape("rect", { class: `head ${node.flags.join(" ")}`, width, height: headRows * ROW }),
    ...lines.map((line, row) => shape("text", { x: PADDING, y: row * ROW + 12 }, line)));
}

function drawGraph(nodes) {
  const boxes = nodes.map(measure);
  const marker = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" };
  return shape("svg", { ...arrange(boxes), role: "img", "aria-label": "DS graph" },
    shape("marker", marker, shape("path", { d: "M0,0 L8,4 L0,8 z" })),
    ...boxes.flatMap(box => drawLinks(box, boxes)),
    ...boxes.map(drawBox));
}
