// A view is the filters, the order and the page. The address holds all of it after its `#`.

const TEXT_SETTINGS = [
  "count", "cloud", "place", "market", "words", "cpus", "memory", "gpu_memory", "arch", "fabric",
  "total_gpu_memory", "vendor", "capability", "burstable", "network", "not_cloud", "not_place",
  "max_price", "max_device_price", "max_days",
];
const DEVICE_SETTINGS = [
  "count", "gpu_memory", "total_gpu_memory", "vendor", "capability", "max_device_price",
];
const FLAG_SETTINGS = ["in_stock", "descending"];

/** The view that an address's `#` part spells. What it leaves out is not filtered by. */
function viewFrom(fragment, offers) {
  const given = new URLSearchParams(fragment);
  const sort = given.get("sort");
  const accelerators = given.getAll("accelerator").filter(Boolean);
  const view = {
    accelerators: distinct(accelerators.map((text) => choiceFrom(text, offers))),
    sort: COLUMNS.some((column) => column.sort === sort) ? sort : "",
    page: Math.max(1, Number.parseInt(given.get("page")) || 1),
  };
  for (const name of TEXT_SETTINGS) view[name] = given.get(name) ?? "";
  for (const name of FLAG_SETTINGS) view[name] = given.has(name);
  return withoutIdleFilters(view);
}

/** An address that is typed by hand may name an accelerator with no prefix, and in any case. */
function choiceFrom(text, offers) {
  if (text === ANY_DEVICE || text === NO_DEVICE) return text;
  const name = isNamedDevice(text) ? deviceName(text) : text;
  if (offers.accelerators.includes(name)) return deviceChoice(name);
  const held = offers.accelerators.find((other) => other.toLowerCase() === name.toLowerCase());
  return deviceChoice(held ?? name);
}

/** It is never empty, since an address with no `#` part stands for the opening view. */
function fragmentOf(view) {
  const choices = view.accelerators.length ? view.accelerators : [""];
  const settings = new URLSearchParams(choices.map((choice) => ["accelerator", choice]));
  for (const name of [...TEXT_SETTINGS, ...FLAG_SETTINGS, "sort"]) {
    if (view[name]) settings.set(name, view[name]);
  }
  if (view.page > 1) settings.set("page", view.page);
  return `#${settings}`;
}

/** It shows what can be bought, unless that would leave the page empty. */
function openingView(offers) {
  const { accelerators, market } = offers.opening;
  const view = { ...viewFrom("", offers), accelerators: accelerators.map(deviceChoice), market };
  return { ...view, in_stock: rowsInView(offers, { ...view, in_stock: true }).length > 0 };
}

const isCpuOnly = (view) => view.accelerators.length === 1 && view.accelerators[0] === NO_DEVICE;

/** A machine with no accelerator could never pass the filters on one. */
function withoutIdleFilters(view) {
  const idle = isCpuOnly(view) ? DEVICE_SETTINGS : [];
  return { ...view, ...Object.fromEntries(idle.map((name) => [name, ""])) };
}

/** The names of the accelerators that are compared. */
const devicesOf = (view) => view.accelerators.filter(isNamedDevice).map(deviceName);

/** Until a heading is chosen, accelerators go by a device's price, and all else by the machine's. */
function sortOf(view) {
  return view.sort || (view.accelerators.length && !isCpuOnly(view) ? "device" : "price");
}
