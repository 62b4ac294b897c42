// The table of offers, with the controls for its order and its pages.

const PAGE_ROWS = 25;
const pageCount = (rows) => Math.max(1, Math.ceil(rows.length / PAGE_ROWS));

/** Add the headings, and the list that stands in for them where the rows are cards. */
function addSorting(currentView, change) {
  const headings = COLUMNS.map(({ sort, label, isNumber }) => {
    const button = element("button", { type: "button" }, label);
    button.addEventListener("click", () => {
      const view = currentView();
      change({ sort, descending: sortOf(view) === sort && !view.descending });
    });
    return element("th", { scope: "col", class: isNumber ? "number" : "" }, button);
  });
  byId("offers").tHead.rows[0].append(...headings, element("th", { scope: "col" }, "resources:"));

  byId("order").append(...options(COLUMNS.flatMap(({ sort, label }) =>
    [[`${sort} ascending`, `${label} ↑`], [`${sort} descending`, `${label} ↓`]])));
  byId("order").addEventListener("input", ({ target }) => {
    const [sort, direction] = target.value.split(" ");
    change({ sort, descending: direction === "descending" });
  });
}

function addPaging(currentView, change) {
  for (const button of document.querySelectorAll("[data-step]")) {
    button.addEventListener("click", () => {
      if (button.getAttribute("aria-disabled") === "true") return;
      change({ page: currentView().page + Number(button.dataset.step) });
      if (byId("summary").getBoundingClientRect().top < 0) byId("results").scrollIntoView();
    });
  }
}

function drawTable(offers, rows, view) {
  const first = (view.page - 1) * PAGE_ROWS;
  const shown = rows.slice(first, first + PAGE_ROWS);
  byId("summary").textContent = shown.length
    ? `Offers ${whole(first + 1)}–${whole(first + shown.length)} of ${whole(rows.length)}`
    : "No offer matches these filters";
  byId("page-number").textContent = `Page ${whole(view.page)} of ${whole(pageCount(rows))}`;
  for (const button of document.querySelectorAll("[data-step]")) {
    const page = view.page + Number(button.dataset.step);
    // Not `disabled`, which would throw the keyboard's focus away on the last page.
    button.setAttribute("aria-disabled", page < 1 || page > pageCount(rows));
  }
  const direction = view.descending ? "descending" : "ascending";
  byId("order").value = `${sortOf(view)} ${direction}`;
  COLUMNS.forEach(({ sort }, at) => {
    const heading = byId("offers").tHead.rows[0].cells[at];
    if (sort === sortOf(view)) heading.setAttribute("aria-sort", direction);
    else heading.removeAttribute("aria-sort");
  });
  byId("offers").tBodies[0].replaceChildren(...shown.map((row) => tableRow(offers, row)));
}

function tableRow(offers, row) {
  const offer = offers.at(row);
  const cells = COLUMNS.map(({ sort, label, isNumber, cell }) => {
    const attributes = { "data-label": label, class: isNumber ? "number" : "" };
    const made = element("td", attributes, ...cell(offer, offers));
    made.style.gridArea = sort; // its place on a card
    return made;
  });
  const label = `Copy resources for ${offer.instance_type} in ${offer.infra}`;
  const copy = element("button", { type: "button", "aria-label": label }, "Copy");
  copy.addEventListener("click", () => copyResources(offers, row));
  return element("tr", {}, ...cells, element("td", {}, copy));
}
