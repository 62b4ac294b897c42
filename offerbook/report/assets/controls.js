// The form of filters: its choices, showing a view in it, and reading a change from it.

const form = byId("filters");
const options = (pairs) => pairs.map(([value, text]) => new Option(text, value));
const optionGroup = (label, pairs) => element("optgroup", { label }, ...options(pairs));
const namedAsIs = (values) => values.map((value) => [value, value]);
const FOLDED_FILTERS = [...byId("more-filters").querySelectorAll("[name]")].map(({ name }) => name);
// These work with a value that is not among their choices.
const FILTERS_OF_ANY_VALUE = ["not_cloud", "not_place", "max_days"];

function fillChoices(offers) {
  const { machine, place, terms } = offers.tables;
  const held = (table, column) => distinct(table.map((entry) => entry[column]));
  const places = (kind, nameOf) => held(place, kind)
    .map((code) => [`${kind}:${code}`, nameOf(code)])
    .sort(([, one], [, other]) => alphabetical(one, other));
  const devices = offers.accelerators.map((name) => [deviceChoice(name), name]);
  const markets = offers.markets.filter((market) => held(terms, "market").includes(market));
  const fields = form.elements;
  fields.accelerator.append(
    ...options([["", "All machines"], [ANY_DEVICE, "Any accelerator"], [NO_DEVICE, "CPU only"]]),
    optionGroup("Accelerators", devices));
  fields.compare.append(...options([["", "Add another"], ...devices]));
  for (const [name, unset] of [["cloud", "All"], ["not_cloud", "None"]]) {
    fields[name].append(...options([["", unset], ...namedAsIs(offers.clouds)]));
  }
  for (const [name, unset] of [["place", "Anywhere"], ["not_place", "None"]]) {
    fields[name].append(
      ...options([["", unset], ["eu", "European Union"]]),
      optionGroup("Continents", places("continent", (code) => offers.continents[code] ?? code)),
      optionGroup("Countries", places("country", (code) => offers.countryName(code))));
  }
  fields.market.append(
    ...options([["", "All"], ...markets.map((market) => [market, marketText(market)])]));
  fields.arch.append(...options([["", "Any"], ...namedAsIs(held(machine, "arch").sort())]));
  fields.vendor.append(...options([["", "Any"], ...namedAsIs(held(machine, "vendor").sort())]));
  fields.burstable.append(...options([["", "Either"], ["yes", "Yes"], ["no", "No"]]));
  fields.max_days.append(
    ...options([["", "Any"], ...[1, 7, 30, 90].map((days) => [days, counted(days, "day")])]));
  fields.fabric.append(...options([
    ["", "All"], ["any", "Has one"], ...namedAsIs(offers.fabrics), ["none", "None known"],
  ]));
}

/** The counts in which the view's accelerators come, each with its text. */
function countChoices(offers, { accelerators }) {
  const machines = offers.tables.machine.filter((machine) =>
    machine.accelerator_count && hasDevices(machine, { accelerators }));
  const texts = new Map(machines.map((machine) => [machine.accelerator_count, machine.count_text]));
  return [...texts].sort(([one], [other]) => one - other);
}

/** Set the form to the view. Return the settings, as from an old bookmark, that it cannot offer. */
function showInForm(offers, view, change) {
  const fields = form.elements;
  for (const standIn of form.querySelectorAll("option.absent")) standIn.remove();
  fields.count.replaceChildren(...options([["", "Any"], ...countChoices(offers, view)]));
  const absent = [];
  const values = { ...view, accelerator: view.accelerators[0] ?? "" };
  for (const name of ["accelerator", ...TEXT_SETTINGS]) {
    const field = fields[name];
    if (field.value !== values[name]) field.value = values[name];
    if (field.selectedIndex !== -1) continue;
    const text = settingText(offers, name, values[name]);
    field.append(element("option", { class: "absent", value: values[name] }, text));
    field.value = values[name];
    if (!FILTERS_OF_ANY_VALUE.includes(name)) absent.push(`${name} ${text}`);
  }
  for (const name of devicesOf(view)) {
    if (!offers.accelerators.includes(name)) absent.push(`accelerator ${name}`);
  }
  for (const name of Object.keys(AMOUNT_FILTERS)) {
    fields[name].setAttribute("aria-invalid", !amountTest(name, view[name]));
  }
  fields.in_stock.checked = view.in_stock;
  fields.compare.value = "";
  for (const name of DEVICE_SETTINGS) fields[name].disabled = isCpuOnly(view);
  const inUse = FOLDED_FILTERS.filter((name) => view[name]).length;
  byId("in-use").textContent = inUse ? `(${inUse} in use)` : "";
  drawCompared(view, change);
  return distinct(absent);
}

function settingText(offers, name, value) {
  if (name === "accelerator" && isNamedDevice(value)) return deviceName(value);
  if (name !== "place" && name !== "not_place") return value;
  const [kind, code = value] = value.split(":");
  return kind === "continent" ? offers.continents[code] ?? code : offers.countryName(code);
}

/** A button for each accelerator of several, which takes it out of the comparison. */
function drawCompared(view, change) {
  const names = devicesOf(view);
  const buttons = names.map((name) => {
    const button = element("button", { type: "button", "aria-label": `Remove ${name}` }, `${name} ×`);
    button.addEventListener("click", () => {
      change({ accelerators: view.accelerators.filter((choice) => choice !== deviceChoice(name)) });
      form.elements.compare.focus();
    });
    return button;
  });
  byId("compared").replaceChildren(...names.length > 1 ? buttons : []);
}

/** What an edit of one field changes in the view. */
function changesFrom(field, offers, view) {
  const { name, value } = field;
  if (name === "in_stock") return { in_stock: field.checked };
  if (name !== "accelerator" && name !== "compare") return { [name]: value };
  const named = view.accelerators.filter(isNamedDevice);
  let choices = [value];
  if (name === "compare") choices = [...named, value];
  else if (isNamedDevice(value)) choices = [value, ...named.slice(1)];
  const accelerators = distinct(choices.filter(Boolean));
  const hasCount = countChoices(offers, { accelerators })
    .some(([count]) => count === Number(view.count));
  return { accelerators, count: hasCount ? view.count : "" };
}
