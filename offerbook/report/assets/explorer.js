// Starts the explorer, and keeps the page and its address in step with the view.

const COLOURS = 15;
const NARROW = matchMedia("(max-width: 700px)"); // as in explorer.css
let offers;
let shown = { view: null, rows: [] };
let fieldBeingTyped = null;

function show(wanted) {
  const rows = rowsInView(offers, wanted);
  const view = { ...wanted, page: Math.min(wanted.page, pageCount(rows)) };
  shown = { view, rows };
  drawProblems(view, showInForm(offers, view, change));
  drawCharts(rows, view);
  drawOutOfStock(offers, view);
  drawLeftOut(offers, view);
  drawAgeNotes(offers, rows);
  drawTable(offers, rows, view);
}

function drawCharts(rows, view) {
  const names = devicesOf(view).filter((name) => offers.accelerators.includes(name));
  byId("chart-fold").hidden = !names.length;
  byId("no-charts").hidden = view.accelerators.some(isNamedDevice) || isCpuOnly(view);
  byId("charts").classList.toggle("several", names.length > 1);
  // Every cloud that has ever offered one of them has a colour, whatever the other filters.
  const clouds = offers.clouds.filter((cloud) =>
    offers.history[cloud].series.some((series) => names.includes(series.accelerator)));
  const colourOf = (cloud) => `var(--c${Math.max(0, clouds.indexOf(cloud)) % COLOURS})`;
  drawBars(offers, rows, view, names, colourOf);
  drawHistory(offers, view, names, colourOf);
}

/** Show the view with some settings changed, as a step that Back undoes. */
function change(settings, typedField = null) {
  const before = fragmentOf(shown.view);
  show(withoutIdleFilters({ ...shown.view, page: 1, ...settings }));
  const after = fragmentOf(shown.view);
  if (after === before) return;
  // The letters of one entry are one step.
  if (typedField && typedField === fieldBeingTyped) history.replaceState(null, "", after);
  else history.pushState(null, "", after);
  fieldBeingTyped = typedField;
}

function showAddress() {
  const fragment = location.hash.slice(1);
  fieldBeingTyped = null;
  show(fragment ? viewFrom(fragment, offers) : openingView(offers));
  // So that a bookmark keeps this view, even if a newer page opens on another.
  if (!fragment) history.replaceState(null, "", fragmentOf(shown.view));
}

/** On a phone the offers come first, and the other filters and the charts are a tap away. */
function foldForWidth() {
  for (const fold of document.querySelectorAll(".fold")) fold.open = !NARROW.matches;
}

function listen() {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target: field }) => {
    const isTyped = ["text", "search"].includes(field.type);
    change(changesFrom(field, offers, shown.view), isTyped ? field : null);
  });
  form.addEventListener("focusout", () => { fieldBeingTyped = null; });
  addSorting(() => shown.view, change);
  addPaging(() => shown.view, change);
  byId("clear").addEventListener("click", () =>
    change({ ...viewFrom("", offers), sort: shown.view.sort }));
  byId("show-hidden").addEventListener("click", () => {
    change({ in_stock: false });
    byId("summary").focus(); // the button is gone
  });
  byId("export").addEventListener("click", () => saveCsv(offers, shown.rows));
  addEventListener("popstate", showAddress);
  NARROW.addEventListener("change", () => NARROW.matches || foldForWidth());
}

try {
  offers = new Offers(await unpack(byId("data").textContent));
  fillChoices(offers);
  foldForWidth();
  listen();
  showAddress();
  document.querySelector("main").hidden = false;
  byId("loading").hidden = true;
} catch (error) {
  byId("loading").textContent = `The prices cannot be shown (${error.message}). ` +
    "Use a browser from 2024 or later, or write the page again with offerbook report.";
}
