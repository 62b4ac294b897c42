// The table's columns: what each sorts by, and what its cell holds for an offer.

const figure = (value) => value && String(Number(value.toFixed(2)));
const warning = (text, title) => element("small", { class: "warning", title: title ?? "" }, text);

const COLUMNS = [
  { sort: "cloud", label: "Cloud", cell: (offer) => [offer.cloud] },
  {
    sort: "machine",
    label: "Machine",
    cell: (offer) => [
      offer.instance_type,
      small(offer.arch, offer.fabric, offer.offer_id),
      offer.label && warning(offer.label, offer.why_ended),
    ],
  },
  { sort: "cpus", label: "vCPUs", isNumber: true, cell: (offer) => [figure(offer.vcpus)] },
  { sort: "memory", label: "GiB", isNumber: true, cell: (offer) => [figure(offer.memory_gib)] },
  {
    sort: "accelerator",
    label: "Accelerator",
    cell: (offer) => [
      offer.accelerator ?? "none",
      small(offer.accelerator_variant, offer.device_memory_gb && `${figure(offer.device_memory_gb)} GB`),
    ],
  },
  { sort: "count", label: "Count", isNumber: true, cell: (offer) => [offer.count_text] },
  {
    sort: "place",
    label: "Place",
    cell: (offer, offers) => [
      offer.region ?? "not stated",
      small(offer.zone, offers.countryName(offer.country)),
    ],
  },
  {
    sort: "market",
    label: "Market",
    cell: (offer) => [marketText(offer.market), offer.available === false && warning("sold out")],
  },
  { sort: "price", label: "Machine-hour", isNumber: true, cell: (offer) => [money(offer.price)] },
  {
    sort: "device",
    label: "Device-hour",
    isNumber: true,
    cell: (offer) => [offer.accelerator && element("b", {}, money(offer.price_per_device))],
  },
  {
    sort: "age",
    label: "Age, source",
    cell: (offer, offers) => [
      element("time", {
        class: offers.isStale(offer) ? "warning" : "",
        title: offer.undated ? `Imported at ${offer.observed_at}` : offer.observed_at ?? "",
      }, ageText(offer)),
      small(offer.source),
    ],
  },
];
