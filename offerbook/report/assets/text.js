// Wording and elements. Text only ever enters the page as text nodes and attribute values.

const DAY = 86_400_000;
const SVG_TAGS = new Set(["svg", "rect", "line", "path", "circle", "text", "title", "g"]);
const byId = (id) => document.getElementById(id);
const distinct = (values) => [...new Set(values)].filter((value) => value !== null);
const alphabetical = new Intl.Collator("en", { numeric: true }).compare;
const whole = (number) => number.toLocaleString("en-US");
const marketText = (market) => (market === "on_demand" ? "on-demand" : market.replace("_", " "));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const isoDay = (time) => new Date(time).toISOString().slice(0, 10);
/** An undated price is drawn on the day of its import, which is not when it was seen. */
const dayText = (time, undated) => (undated ? `undated (imported ${isoDay(time)})` : isoDay(time));

/** A cloud's bar or line is named for its market too, unless all are of one market. */
const seriesName = (cloud, market, view) => (view.market ? cloud : `${cloud} ${marketText(market)}`);

function element(tag, { colour, ...attributes }, ...children) {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (colour) made.style.setProperty("--colour", colour);
  made.append(...children.filter(Boolean));
  return made;
}

/** A line of small print, of the parts that have a value. */
const small = (...parts) => element("small", {}, parts.filter(Boolean).join(", "));

/** Dollars with as many decimals as it takes never to show a price as 0. */
function money(amount) {
  if (amount === null) return "unknown";
  const digits = amount >= 10 ? 2 : Math.min(20, Math.max(4, 1 - Math.floor(Math.log10(amount))));
  const format = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return "$" + amount.toLocaleString("en-US", format);
}

/** By the reader's clock, so that a page which is kept goes on ageing. */
function ageText({ observed_at: time, undated }) {
  if (undated) return "undated";
  if (time === null) return "unknown";
  const minutes = Math.max(0, Math.floor((Date.now() - Date.parse(time)) / 60_000));
  if (minutes >= 1440) return `${Math.floor(minutes / 1440)}d`;
  return minutes >= 60 ? `${Math.floor(minutes / 60)}h` : `${minutes} min`;
}
