// An amount over time. The drawing stretches to any width, so its words are laid over it as text.

import { h, patch } from "./dom.js";
import { clock } from "./format.js";

const HEADROOM = 1.25;
const SHORT_MS = 30 * 60_000;
/** The chart under the pointer, and how far along it. It outlasts a redraw. */
let pointed = {};

/** A step is `{startMs, value}`, and may have a `peak` above that mean. A rule is [name, value]. */
export function chart({ key, steps, endMs, write, summary, rules: given }) {
  const rules = given.filter(Boolean);
  const [{ startMs }] = steps;
  const highest = Math.max(...steps.map((step) => step.peak ?? step.value), ...rules.map(([, value]) => value));
  const y = (value) => 100 - (100 * value) / (HEADROOM * (highest || 1));
  const x = (ms) => (100 * (ms - startMs)) / (endMs - startMs || 1);
  const outline = (name) => `M0 100 ${steps.map((step, index) => `V${y(step[name])} H${x(steps[index + 1]?.startMs ?? endMs)}`).join(" ")} V100`;
  const when = (ms) => clock(ms, { seconds: endMs - startMs < SHORT_MS });
  const rule = ([name, value]) => h(`div.rule.${name}`, { style: `top: ${y(value)}%` }, h("span", `${name} ${write(value)}`));
  const caption = () => {
    const step = pointed.key === key && steps.findLast((each) => x(each.startMs) <= pointed.at);
    return step ? `${when(step.startMs)}: ${write(step.value)}${step.peak > step.value ? ` on average, ${write(step.peak)} at most` : ""}` : summary;
  };
  const point = ({ type, clientX, currentTarget: plot }) => {
    const { left, width } = plot.getBoundingClientRect();
    pointed = type === "pointerleave" ? {} : { key, at: (100 * (clientX - left)) / width };
    patch(plot.parentNode.querySelector("output"), document.createTextNode(caption()));
  };
  return h(
    "figure.chart",
    h(
      "div.plot",
      { role: "img", "aria-label": summary, onpointermove: point, onclick: point, onpointerleave: point },
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, "peak" in steps[0] && h("path.peak", { d: outline("peak") }), h("path", { d: outline("value") })),
      rules.map(rule),
    ),
    h("figcaption.axis.dim", h("span", when(startMs)), h("output", { "aria-live": "off" }, caption()), h("span", when(endMs))),
  );
}
