import { svg } from "./dom.js";

const width = 560, height = 150, left = 58, bottom = 20, top = 8;

// ceiling is the first round number that is no less than n.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return [1, 2, 4, 10].map(step => step * unit).find(round => round >= n);
}

export function chart(label, samples, member, format) {
  const points = samples.map(sample => [Date.parse(sample.time), sample[member]]);
  const end = points.at(-1)?.[0] ?? Date.now();
  const start = Math.min(points[0]?.[0] ?? end, end - 30_000);
  const most = ceiling(Math.max(1, ...points.map(([, value]) => value)));
  const x = time => left + (time - start) / (end - start) * (width - left - 2);
  const y = value => top + (1 - value / most) * (height - top - bottom);
  const curve = points.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join(" ");
  const clock = time => new Date(time).toLocaleTimeString("sv");
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${label}: ${format(points.at(-1)?.[1] ?? 0)} now` },
    [0, most / 2, most].map(value => [
      svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value))]),
    svg("text", { x: left, y: height - 4 }, clock(start)),
    svg("text", { x: width, y: height - 4, "text-anchor": "end" }, clock(end)),
    points.length > 0 && svg("polygon", { class: "area", points: `${x(points[0][0])},${y(0)} ${curve} ${x(end)},${y(0)}` }),
    svg("polyline", { class: "curve", points: curve }));
}
