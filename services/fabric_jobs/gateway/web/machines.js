// What is being bought, and the limits on buying more.

import { h } from "./dom.js";
import { count, number, sentence, words } from "./format.js";
import { age, badge, card, meter, table, time } from "./parts.js";

const MOST_ROWS = 20;
const ON_THEIR_WAY = ["requested", "booting", "failing"];

export function machinesCard({ machines, supply, stopped, usd_per_hour: usd }) {
  const coming = machines.filter((machine) => ON_THEIR_WAY.includes(machine.state));
  if (!coming.length && !supply.length && !stopped.length) return null;
  const columns = [
    ["Machine", (machine) => h("span.id", machine.name)],
    ["State", (machine) => badge(machine.state === "failing" ? "bad" : "buy", machine.state)],
    ["Since", (machine) => age(machine.requested), "number titled"],
    ["Pool", (machine) => machine.pool, "titled"],
    ["Type", (machine) => [machine.type, words(machine.capacity), machine.zone].filter(Boolean).join(", "), "wide"],
    ["An hour", (machine) => `$${machine.usd_per_hour.toFixed(2)}`, "number titled"],
  ];
  const refusal = (each) =>
    h("p", badge("bad", words(each.cause)), ` ${each.type} in pool ${each.pool}. ${sentence(each.detail)} Next try at `, time(each.retry), ".");
  const halt = (each) =>
    h("p", badge("bad", "stopped"), ` Pool ${each.pool} buys no more ${each.types.join(", ")}, after ${count(each.machines, "useless machine")}. ${sentence(each.fault)}`);
  return card(
    ["Machines on their way", h("span.dim", `${count(machines.length, "bought machine")} in all, $${usd.toFixed(2)} an hour`)],
    coming.length > 0 && h("div.compact", table(columns, coming.slice(0, MOST_ROWS), (machine) => machine.name)),
    coming.length > MOST_ROWS && h("p.dim", `And ${coming.length - MOST_ROWS} more.`),
    supply.slice(0, MOST_ROWS).map(refusal),
    stopped.slice(0, MOST_ROWS).map(halt),
  );
}

export function limitsCard(capacity) {
  const limits = capacity.limits.filter(({ layer }) => layer !== "team" && layer !== "fleet");
  const columns = [
    ["Limit", (limit) => `${limit.layer} ${limit.name}`],
    ["Used", (limit) => h("div.share", meter(limit.used / (limit.limit || 1), "buy")), "wide"],
    ["", (limit) => `${number(limit.used)} of ${number(limit.limit)} ${limit.unit}`, "number"],
    ["Jobs waiting on it", (limit) => number(limit.waiting_jobs), "number titled"],
  ];
  return limits.length > 0 && card("Limits on buying", h("div.compact", table(columns, limits)));
}
