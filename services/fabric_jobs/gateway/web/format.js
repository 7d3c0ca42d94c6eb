// Quantities and times in words, as fabctl writes them.

const SPANS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 };
const SIZES = ["B", "Ki", "Mi", "Gi", "Ti", "Pi"];
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

let skewMs = 0;

/** Ages are counted on the gateway's clock, since the reader's may be wrong. */
export const setClock = (gatewayNow) => (skewMs = Date.parse(gatewayNow) - Date.now());
export const now = () => Date.now() + skewMs;
export const elapsed = (start, end) => Math.max(0, (end ? Date.parse(end) : now()) - Date.parse(start));

export const number = (value) => NUMBER.format(value);
/** A measurement of any size, to four digits. */
export const figure = (value) => (Number.isInteger(value) && Math.abs(value) < 1e15 ? number(value) : String(Number(value.toPrecision(4))));
export const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value > 0 && value <= 1 ? noun : plural}`;
export const words = (code) => code.replaceAll("_", " ");
/** A value as a job file has it. */
export const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const percent = (part) => `${Math.round(part * 100)}%`;
/** A name such as `a100-1` keeps its case. */
export const capital = (text) => (/^\S*[\d/_-]/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));
export const sentence = (text) => capital(text) + (/[.?!]$/.test(text) ? "" : ".");

/** The two largest units: `250ms`, `45s`, `1m30s`, `14m`, `2d4h`. */
export function duration(ms) {
  if (ms < SPANS.s) return `${Math.round(ms)}ms`;
  const units = Object.entries(SPANS).filter(([, size]) => size <= ms);
  const [[name, size], smaller] = units;
  const rest = smaller && !(name === "m" && ms >= 10 * size) && Math.floor((ms % size) / smaller[1]);
  return `${Math.floor(ms / size)}${name}${rest ? rest + smaller[0] : ""}`;
}

export function bytes(size) {
  const power = Math.min(SIZES.length - 1, Math.floor(Math.log2(Math.max(1, size)) / 10));
  return `${Number((size / 1024 ** power).toFixed(1))}${SIZES[power]}`;
}

/** Of an extended resource: huge pages are a size, and all else a count. */
export const amountOf = (resource, amount) => (resource.startsWith("hugepages-") && amount ? bytes(amount) : number(amount));

/** `[0, 1, 2, 5]` as `0–2, 5`. */
export function ranges(numbers) {
  const runs = [];
  for (const each of numbers) {
    if (runs.at(-1)?.at(-1) === each - 1) runs.at(-1).push(each);
    else runs.push([each]);
  }
  return runs.map((run) => (run.length > 1 ? `${run[0]}–${run.at(-1)}` : run[0])).join(", ");
}

export function gpuTime(seconds) {
  if (seconds >= 3600) return count(Number((seconds / 3600).toFixed(1)), "GPU-hour");
  return count(Math.round(seconds), "GPU-second");
}

/** In the reader's zone, with the date only if it is not today. */
export function clock(moment, { seconds = false } = {}) {
  const date = new Date(moment);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  return date.toLocaleString(undefined, {
    ...(isToday ? {} : { month: "short", day: "numeric" }),
    hour: "2-digit",
    minute: "2-digit",
    second: seconds ? "2-digit" : undefined,
    hourCycle: "h23",
  });
}
