// A line plot over time. The pointer or the arrow keys read off its values.

import { fill, h, svg } from "./dom.js";
import { count } from "./widgets.js";

const WIDTH = 520;
const HEIGHT = 190;
// The edges of the area that the lines are drawn in.
const LEFT = 46;
const RIGHT = 512;
const TOP = 10;
const BOTTOM = 166;
const compact = new Intl.NumberFormat("en", { notation: "compact" });

/** The top of the vertical axis, chosen so that each of its four steps is a round whole number. */
function ceiling(most) {
  const least = Math.max(most / 4, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  return 4 * power * [1, 2, 3, 5, 10].find((step) => step * power >= least);
}

/** `series` maps a point's key to its name and its colour's class. */
export function plot(title, series) {
  let points = [];
  let chosen = null;
  const x = (at) => LEFT + ((RIGHT - LEFT) * at) / Math.max(points.length - 1, 1);
  const clock = ({ time }) => {
    const spansDays = new Date(points.at(-1).time) - new Date(points[0].time) > 86_400_000;
    return new Date(time)
      .toISOString()
      .slice(spansDays ? 5 : 11, 16)
      .replace("T", " ");
  };
  const drawing = svg("g");
  const cursor = svg("line", { class: "cursor", y1: TOP, y2: BOTTOM });
  const legend = h("p.legend");
  const unit = h("span.muted");

  function choose(at) {
    chosen = at == null || !points.length ? null : Math.min(Math.max(at, 0), points.length - 1);
    const point = points[chosen];
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, point ? x(chosen) : -10);
    const value = (key) => point && h("b", point[key] == null ? " none" : ` ${count(Math.round(point[key]))}`);
    const keys = Object.entries(series).map(([key, [name, tone]]) => h(`span.key.${tone}`, name, value(key)));
    fill(legend, point && h("span", clock(point)), keys);
  }

  function line(key, tone, y) {
    const known = (at) => points[at]?.[key] != null;
    // A missing value leaves a gap in the line. The `h0` makes a point between two gaps show as a dot.
    function step(point, at) {
      if (!known(at)) return "";
      const command = known(at - 1) ? "L" : "M";
      return `${command}${x(at)} ${y(point[key])}h0`;
    }
    return svg("path", { class: `line ${tone}`, d: points.map(step).join("") });
  }

  function update(given, per) {
    points = given;
    const most = Math.max(0, ...points.flatMap((point) => Object.keys(series).map((key) => point[key] ?? 0)));
    const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / ceiling(most);
    const levels = [0, 1, 2, 3, 4].map((step) => (ceiling(most) * step) / 4);
    const apart = Math.ceil(points.length / 5);
    const marks = [...points.keys()].filter((at) => at % apart === Math.floor(apart / 2));
    fill(
      drawing,
      levels.map((level) => svg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(level), y2: y(level) })),
      levels.map((level) => svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, compact.format(level))),
      marks.map((at) => svg("text", { x: x(at), y: HEIGHT - 5, "text-anchor": "middle" }, clock(points[at]))),
      Object.entries(series)
        .reverse()
        .map(([key, [, tone]]) => line(key, tone, y)),
    );
    fill(unit, per);
    canvas.setAttribute(
      "aria-label",
      `${title}, ${per}: at most ${count(Math.round(most))}. Arrow keys read its values.`,
    );
    choose(chosen);
  }

  const events = {
    onpointermove({ clientX }) {
      const { left, width } = canvas.getBoundingClientRect();
      const pointerX = ((clientX - left) / width) * WIDTH;
      const fraction = (pointerX - LEFT) / (RIGHT - LEFT);
      choose(Math.round(fraction * (points.length - 1)));
    },
    onkeydown(event) {
      const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!move) return;
      event.preventDefault();
      choose((chosen ?? points.length) + move);
    },
    onfocus: () => legend.setAttribute("aria-live", "polite"),
    onpointerleave: () => choose(null),
    onblur() {
      legend.removeAttribute("aria-live");
      choose(null);
    },
  };
  const canvas = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", tabindex: 0, ...events },
    drawing,
    cursor,
  );
  return { node: h("section.card.plot", h("h2", title, " ", unit), canvas, legend), update };
}
