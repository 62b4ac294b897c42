// Saving the rows in view as a CSV file.

const CSV_COLUMNS = [
  "cloud", "instance_type", "offer_id", "region", "zone", "country", "continent", "market",
  "price", "price_per_device", "vcpus", "memory_gib", "accelerator", "accelerator_variant",
  "accelerator_count", "total_accelerator_memory_gb", "available", "source", "observed_at",
  "label", "arch", "fabric",
];

/** An unknown is an empty cell, and no text can run as a formula. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^[\t\r]|^[\s\x00-\x1f\x85]*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function saveCsv(offers, rows) {
  const lines = rows.map((row) => {
    const offer = offers.at(row);
    return CSV_COLUMNS.map((column) => csvCell(offer[column])).join(",");
  });
  const text = `${CSV_COLUMNS.join(",")}\n${lines.map((line) => line + "\n").join("")}`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: "prices.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
