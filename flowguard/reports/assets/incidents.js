// The table of incidents, and one incident opened.

const LISTED = 8;
const opened = new Set(); // incidents' ids
const seconds = (one) => (one.start === null ? null : (one.end - one.start) / 1000);

const INCIDENT_COLUMNS = [
  { name: "Severity", style: "rank", value: (one) => -SEVERITIES.indexOf(one.severity), show: (one) => badge(one.severity) },
  {
    name: "What",
    style: "what",
    value: (one) => one.title,
    show: (one) => [element("button", "opener", one.title), element("p", "muted", one.reasons[0] ?? null)],
  },
  { name: "From", style: "code end", value: (one) => one.from, show: (one) => linked(one.from) },
  { name: "To", style: "code end", value: (one) => one.to, show: (one) => linked(one.to) },
  { name: "Port", style: "code end", value: (one) => one.on },
  { name: "Start", value: (one) => one.start, show: (one) => clock(one.start) },
  { name: "Lasted", style: "number", value: seconds, show: (one) => lasting(seconds(one)) },
  countColumn("Flows", "flows"),
  scoreColumn,
];

function reasonTable(incident) {
  const strongest = incident.attribution[0]?.weight;
  const rows = incident.reasons.map((text) => {
    const source = incident.attribution.find((one) => one.text === text); // the indicator list's reason has none
    const bar = source ? styled(element("span", ""), { width: `${(100 * source.weight) / strongest}%` }) : null;
    const row = element("tr", "", element("td", "meter", bar), element("td", "", linked(text)));
    if (source) row.title = `${Math.round(100 * source.weight)}% of the attribution, led by the input ${source.feature}`;
    return row;
  });
  return element("table", "reasons", rows);
}

// The first few values as links, and how many more there are.
function some(values, count, linkTo = (value) => searchLink(value)) {
  const shown = values.slice(0, LISTED);
  const more = count > shown.length && shown.length ? [` and ${number(count - shown.length)} more`] : [];
  return [...joined(shown.map(linkTo), ", "), ...more];
}

// Every host of an incident that has too many to name at first.
function allHosts(incident) {
  if (Math.max(incident.source_count, incident.target_count) <= LISTED) return null;
  const list = element("p", "code");
  const pages = pager(256, 1024, "host", (hosts) => list.replaceChildren(...joined(hosts.map(hostLink), ", ")));
  const node = element("details", "all-hosts", element("summary", "", "List them"), list, pages.node);
  node.addEventListener("toggle", () => {
    pages.show([...new Set([...incident.sources, ...incident.targets, ...unlisted(incident).hosts])]);
  }, { once: true });
  return node;
}

function incidentFacts(incident) {
  return facts({
    When: period(incident),
    Sources: some(incident.sources, incident.source_count, hostLink),
    Targets: some(incident.targets, incident.target_count, hostLink),
    "All hosts": allHosts(incident),
    "Local hosts": lines(incident.who.map(linked)),
    Ports: some(incident.ports, incident.port_count),
    "Found open": some(incident.open_ports, incident.open_count),
    Applications: incident.applications.join(", "),
    "Host names": some(incident.hostnames, incident.hostname_count),
    Opening: lines(Object.entries(incident.details).map(([name, value]) => `${name}: ${value}`)),
    Volume: [incident.volume, incident.direction].filter(Boolean).join("; "),
    Verdicts: Object.entries(incident.verdicts).map(([name, count]) => `${number(count)} ${name}`).join(", "),
    "ATT&CK": incident.attack,
    Input: lines(incident.inputs),
    Link: [idLink(incident.id), " in ", idLink(incident.case)],
  });
}

function detail(incident) {
  const why = element("div", "", element("h3", "", "What happened"), element("p", "", linked(incident.summary)),
    element("h3", "", "Why it was flagged"), reasonTable(incident));
  const inexact = incident.filter_exact === false ? " (also selects other flows between these hosts)" : "";
  const filter = incident.filter && [element("h3", "", `Wireshark filter${inexact}`), filterBox(incident.filter)];
  const held = incident.sample.length;
  const title = held < incident.flows ? `The first ${number(held)} of ${number(incident.flows)} flows (CSV and JSON output list them all)` : "Flows";
  const flows = flowTable(10);
  flows.show(incident.sample.map(asFlow));
  const cell = element("td", "", element("div", "pair", why, incidentFacts(incident)), filter, element("h3", "", title), flows.node);
  cell.colSpan = INCIDENT_COLUMNS.length;
  return element("tr", `detail ${incident.severity}`, cell);
}

function incidentRows(incident) {
  const row = element("tr", `incident ${incident.severity}`, cells(INCIDENT_COLUMNS, incident));
  const opener = row.querySelector(".opener");
  row.id = incident.id;
  opener.ariaExpanded = opened.has(incident.id);
  row.addEventListener("click", (event) => {
    if (event.target.closest("a")) return;
    const view = currentView();
    if (opened.delete(incident.id)) {
      row.nextSibling.remove();
      if (view.target === incident.id) record({ ...view, target: "" }, true);
    } else {
      opened.add(incident.id);
      row.after(detail(incident));
      record({ ...view, target: incident.id }, true);
    }
    opener.ariaExpanded = opened.has(incident.id);
  });
  return opened.has(incident.id) ? [row, detail(incident)] : [row];
}

const incidentTable = sortingTable({
  className: "incidents", columns: INCIDENT_COLUMNS, noun: "incident", first: 100, descending: true, rowsOf: incidentRows,
});
