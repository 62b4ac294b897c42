// The dialog that hands over a row's `resources:` block.

async function copyResources(offers, row) {
  const { block, note } = resourcesFor(offers, row);
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(block);
  } catch {
    isCopied = false; // refused, or absent as on a page served over plain HTTP
  }
  byId("block").value = block;
  byId("copy-note").textContent = note;
  byId("copy-status").textContent = isCopied ? "Copied" : "Copy this block";
  byId("copied").showModal();
  if (!isCopied) {
    byId("block").focus();
    byId("block").select();
  }
}

byId("close").addEventListener("click", () => byId("copied").close());
