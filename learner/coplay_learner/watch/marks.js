// Marks on the picture. The environment says where its figures are, so nothing here knows a game.
// A figure is as service.proto defines it, without its fields that are 0 or empty.
"use strict";

const LEAST_RING_PIXELS = 9;
const PICKING_PIXELS = 24;
const ARROW_PIXELS = 42;

function addShape(svg, tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  svg.append(made);
  return made;
}

// Returns a figure's disc in the pixels of `svg`, in the middle of which the square picture lies.
function discOf(svg, { x = 0, y = 0, radius = 0, sight = 0 }) {
  const { width, height } = svg.getBoundingClientRect();
  const side = Math.min(width, height);
  return {
    x: (width - side) / 2 + side * x,
    y: (height - side) / 2 + side * y,
    radius: side * radius,
    sight: side * sight,
  };
}

// Returns the index of the figure that a pointer is on or near, or null. In a crowd, the nearest wins.
function figureAt(svg, figures, event) {
  const { left, top } = svg.getBoundingClientRect();
  let [found, least] = [null, Infinity];
  figures.forEach((figure, index) => {
    const disc = discOf(svg, figure);
    const distance = Math.hypot(left + disc.x - event.clientX, top + disc.y - event.clientY);
    const isNear = disc.radius > 0 && distance < Math.max(disc.radius, PICKING_PIXELS);
    if (isNear && distance < least) [found, least] = [index, distance];
  });
  return found;
}

function drawRing(svg, figure, kind) {
  const { x, y, radius } = discOf(svg, figure);
  const r = Math.max(radius + 3, LEAST_RING_PIXELS);
  addShape(svg, "circle", { class: "halo", cx: x, cy: y, r });
  addShape(svg, "circle", { class: `ring ${kind}`, cx: x, cy: y, r, "data-name": figure.name });
}

function drawSight(svg, figure) {
  const { x, y, sight } = discOf(svg, figure);
  if (sight) addShape(svg, "circle", { class: "sight", cx: x, cy: y, r: sight });
}

// Draws an arrow from an agent's ring: to the gesture's target, or along its direction.
function drawGesture(svg, figures, figure, { target, dx = 0, dy = 0 }) {
  const from = discOf(svg, figure);
  const start = Math.max(from.radius + 3, LEAST_RING_PIXELS);
  let length = start + ARROW_PIXELS * Math.hypot(dx, dy);
  if (target !== undefined) {
    const to = discOf(svg, figures[target]);
    [dx, dy] = [to.x - from.x, to.y - from.y];
    length = Math.max(Math.hypot(dx, dy) - to.radius, start + 6);
  }
  if (!dx && !dy) return;
  const transform = `translate(${from.x} ${from.y}) rotate(${(Math.atan2(dy, dx) * 180) / Math.PI})`;
  const d = `M ${start} 0 H ${length} m -7 -5 l 7 5 l -7 5`;
  addShape(svg, "path", { class: "halo", d, transform });
  addShape(svg, "path", { class: "gesture", d, transform });
}

// Draws the selected agent with its sight and its action, and rings the figure that is pointed at.
function drawMarks(svg, figures, selected, gesture, pointed) {
  svg.replaceChildren();
  if (selected?.radius) {
    drawSight(svg, selected);
    if (gesture) drawGesture(svg, figures, selected, gesture);
    drawRing(svg, selected, "selected");
  }
  if (pointed) drawRing(svg, pointed, "pointed");
}
