// A learning curve.
"use strict";

// Draws [steps, value] points, with a line at the steps of the policy that is shown, if any is.
function drawCurve(svg, points, shownSteps, whyEmpty) {
  const shape = (...given) => addShape(svg, ...given);
  svg.replaceChildren();
  if (!points.length) {
    shape("text", { x: 0, y: 20 }, whyEmpty);
    return;
  }
  const [left, right, top, bottom] = [52, svg.clientWidth - 8, 16, svg.clientHeight - 20];
  const values = points.map(([, value]) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const lastStep = Math.max(points.at(-1)[0], shownSteps ?? 0, 1);
  const x = (steps) => left + ((right - left) * steps) / lastStep;
  const y = (value) => bottom - (bottom - top) * (high > low ? (value - low) / (high - low) : 0.5);

  for (const value of new Set([low, (low + high) / 2, high])) {
    shape("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) });
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value));
  }
  shape("text", { x: left, y: bottom + 16 }, "0");
  shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, `${format(lastStep)} steps`);
  shape("polyline", { class: "line", points: points.map(([s, v]) => `${x(s)},${y(v)}`).join(" ") });
  for (const [steps, value] of points) shape("circle", { class: "dot", cx: x(steps), cy: y(value), r: 2.5 });
  if (shownSteps !== undefined) {
    const at = x(shownSteps);
    shape("line", { class: "shown", x1: at, x2: at, y1: top - 4, y2: bottom });
    const anchor = at > (left + right) / 2 ? "end" : "start";
    shape("text", { x: at, y: top - 7, "text-anchor": anchor }, "the policy shown");
  }
}
