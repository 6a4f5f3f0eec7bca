"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const SEVERITIES = ["critical", "high", "medium", "low"];
const PAGE = 100;
const LANES = 6;
const LISTED = 8;
const view = { words: [], severity: null, limit: PAGE, open: new Set(), order: { column: 0, descending: true } };

const byId = (id) => document.getElementById(id);
const number = (value) => (value === null ? "" : value.toLocaleString("en-US"));
const clock = (time) => (time ? time.slice(0, 19).replace("T", " ") : "");

// Strings become text nodes. Nothing on this page is ever parsed as HTML.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null));
  return node;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

function button(className, action, ...children) {
  const node = element("button", className, ...children);
  node.addEventListener("click", action);
  return node;
}

function seconds(incident) {
  return incident.start ? (Date.parse(incident.end) - Date.parse(incident.start)) / 1000 : null;
}

function lasting(value) {
  if (value === null) return "";
  if (value < 1) return "< 1 s";
  const [size, unit] = value >= 172800 ? [86400, "days"] : value >= 7200 ? [3600, "h"] : value >= 120 ? [60, "min"] : [1, "s"];
  return `${Number((value / size).toFixed(value < 10 * size ? 1 : 0))} ${unit}`;
}

// Tables. A column has a name, a value to sort by, and optionally its own way to show a row.

const collator = new Intl.Collator("en", { numeric: true });

function sorted(rows, columns, { column, descending }) {
  const keyed = rows.map((row) => [columns[column].value(row) ?? "", row]);
  const compare = (a, b) => (typeof a === "string" || typeof b === "string" ? collator.compare(a, b) : a - b);
  return keyed.sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b))).map(([, row]) => row);
}

function head(columns, order, redraw) {
  const cells = columns.map((column, index) => {
    const choose = () => {
      order.descending = order.column === index ? !order.descending : column.style === "number";
      order.column = index;
      redraw();
    };
    const cell = element("th", column.style === "number" ? "number" : "", button("", choose, column.name));
    if (order.column === index) cell.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
    return cell;
  });
  return element("thead", "", element("tr", "", ...cells));
}

function cells(columns, row) {
  return columns.map((column) => element("td", column.style, (column.show ?? column.value)(row) ?? ""));
}

const counted = (name, field) => ({ name, style: "number", value: (row) => row[field], show: (row) => number(row[field]) });
const score = { name: "Score", style: "number", value: (row) => row.score, show: (row) => row.score.toFixed(2) };

const INCIDENT_COLUMNS = [
  { name: "Severity", value: (one) => -SEVERITIES.indexOf(one.severity), show: (one) => element("span", "badge", one.severity) },
  {
    name: "What",
    style: "what",
    value: (one) => one.title,
    show: (one) => element("div", "", element("b", "", one.title), element("p", "muted", one.reasons[0])),
  },
  { name: "From", style: "code", value: (one) => one.from },
  { name: "To", style: "code", value: (one) => one.to },
  { name: "Port", style: "code", value: (one) => one.on },
  { name: "Start", value: (one) => one.start, show: (one) => clock(one.start) },
  { name: "Lasted", style: "number", value: seconds, show: (one) => lasting(seconds(one)) },
  counted("Flows", "flows"),
  score,
];

function endpoint(address, port) {
  const host = address?.includes(":") ? `[${address}]` : address ?? "";
  return port === null ? host : `${host}:${port}`;
}

const FLOW_COLUMNS = [
  { name: "Start", value: (flow) => flow.start?.slice(0, 23).replace("T", " ") ?? `row ${flow.row}` },
  { name: "Client", value: (flow) => endpoint(flow.src_ip, flow.src_port) },
  { name: "Server", value: (flow) => endpoint(flow.dst_ip, flow.dst_port) },
  { name: "Protocol", value: (flow) => data.protocols[flow.protocol] ?? flow.protocol },
  counted("Seconds", "duration"),
  counted("Bytes sent", "src_bytes"),
  counted("Received", "dst_bytes"),
  { name: "Verdict", value: (flow) => flow.verdict },
  score,
  { name: "Application, name", value: (flow) => [flow.application, flow.hostname].filter(Boolean).join(", ") },
  { name: "Opening", value: (flow) => flow.said },
];

// One incident, opened.

function flowTable(incident) {
  const flows = incident.sample.map((values) => Object.fromEntries(data.columns.map((name, at) => [name, values[at]])));
  const table = element("table", "");
  const order = { column: 0, descending: false };
  function draw() {
    const rows = sorted(flows, FLOW_COLUMNS, order).map((flow) => element("tr", "", ...cells(FLOW_COLUMNS, flow)));
    table.replaceChildren(head(FLOW_COLUMNS, order, draw), element("tbody", "", ...rows));
  }
  draw();
  return element("div", "flows scroll", table);
}

function reasonTable(incident) {
  const strongest = incident.attribution[0]?.weight;
  const rows = incident.reasons.map((text, at) => {
    const source = incident.attribution[at];
    const bar = source ? styled(element("span", ""), { width: `${(100 * source.weight) / strongest}%` }) : null;
    const row = element("tr", "", element("td", "meter", bar), element("td", "", text));
    if (source) row.title = `${Math.round(100 * source.weight)}% of the attribution, led by the input ${source.feature}`;
    return row;
  });
  return element("table", "reasons", ...rows);
}

const details = (incident) => Object.entries(incident.details).map(([name, value]) => `${name}: ${value}`);

function facts(incident) {
  const some = (names, count = names.length, separator = ", ") =>
    names.slice(0, LISTED).join(separator) + (count > LISTED ? ` and ${number(count - LISTED)} more` : "");
  const entries = {
    When: incident.period,
    Sources: some(incident.sources, incident.source_count),
    Targets: some(incident.targets, incident.target_count),
    "Local hosts": some(incident.who, incident.who.length, "\n"),
    Ports: some(incident.ports, incident.port_count),
    "Found open": incident.port_count > 2 ? some(incident.open_ports, incident.open_count) : null,
    Applications: some(incident.applications),
    "Host names": some(incident.hostnames, incident.hostname_count),
    Opening: details(incident).join("\n"),
    Volume: [incident.volume, incident.direction].filter(Boolean).join("; "),
    Verdicts: Object.entries(incident.verdicts).map(([name, count]) => `${number(count)} ${name}`).join(", "),
    "ATT&CK": incident.attack,
    Id: incident.id,
  };
  const present = Object.entries(entries).filter(([, text]) => text);
  return element("dl", "", ...present.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));
}

function filterBox(incident) {
  const code = element("code", "code", incident.filter);
  const copy = button("copy", () => {
    getSelection().selectAllChildren(code);
    // The newer clipboard API is not offered to a page that was opened from a file or over plain HTTP.
    copy.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }, "Copy");
  const title = `Wireshark filter${incident.filter_exact === false ? " (also selects other flows between these hosts)" : ""}`;
  return element("div", "", element("h3", "", title), element("div", "filter", code, copy));
}

function detail(incident) {
  const part = incident.sample.length < incident.flows;
  const title = part ? `The first ${number(incident.sample.length)} of ${number(incident.flows)} flows (CSV and JSON output list them all)` : "Flows";
  const why = element("div", "", element("h3", "", "What happened"), element("p", "", incident.summary),
    element("h3", "", "Why it was flagged"), reasonTable(incident));
  const cell = element("td", "", element("div", "pair", why, facts(incident)),
    incident.filter ? filterBox(incident) : null, element("h3", "", title), flowTable(incident));
  cell.colSpan = INCIDENT_COLUMNS.length;
  return element("tr", `detail ${incident.severity}`, cell);
}

// The list of incidents.

function searchText(incident) {
  incident.text ??= [
    incident.id, incident.verdict, incident.severity, incident.summary, incident.attack, incident.direction,
    incident.reasons, incident.sources, incident.targets, incident.ports, incident.applications,
    incident.hostnames, incident.inputs, Object.values(incident.details),
    incident.hosts.map((host) => [host.name, host.mac, host.users]),
    incident.sample.map((flow) => ["src_ip", "dst_ip", "hostname", "said"].map((name) => flow[data.columns.indexOf(name)])),
  ].flat(3).join(" ").toLowerCase();
  return incident.text;
}

function matches(incident) {
  if (view.severity && incident.severity !== view.severity) return false;
  // A whole address finds itself only: 10.0.0.1 is not 10.0.0.12.
  const whole = (word) => /^\d+(\.\d+){3}$/.test(word);
  return view.words.every((word) => searchText(incident).includes(whole(word) ? ` ${word} ` : word));
}

function incidentRows(incident) {
  const row = element("tr", `incident ${incident.severity}`, ...cells(INCIDENT_COLUMNS, incident));
  const toggle = () => {
    if (view.open.delete(incident.id)) row.nextSibling.remove();
    else {
      view.open.add(incident.id);
      row.after(detail(incident));
    }
    row.setAttribute("aria-expanded", view.open.has(incident.id));
  };
  row.id = incident.id;
  row.tabIndex = 0;
  row.setAttribute("aria-expanded", view.open.has(incident.id));
  row.addEventListener("click", toggle);
  row.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
  return view.open.has(incident.id) ? [row, detail(incident)] : [row];
}

function drawIncidents() {
  const found = sorted(data.incidents.filter(matches), INCIDENT_COLUMNS, view.order);
  const shown = found.slice(0, view.limit);
  byId("incidents").replaceChildren(
    head(INCIDENT_COLUMNS, view.order, drawIncidents), element("tbody", "", ...shown.flatMap(incidentRows)));
  byId("shown").textContent = `Showing ${number(shown.length)} of ${number(found.length)}` +
    (found.length < data.incidents.length ? ` that match, out of ${number(data.incidents.length)}` : "");
  byId("more").hidden = shown.length === found.length;
  byId("severities").replaceChildren(...SEVERITIES.flatMap(severityButton));
}

function severityButton(severity) {
  const count = data.incidents.filter((incident) => incident.severity === severity).length;
  const node = button(severity, () => {
    view.severity = view.severity === severity ? null : severity;
    drawIncidents();
  }, `${number(count)} ${severity}`);
  node.setAttribute("aria-pressed", view.severity === severity);
  return count ? [node] : [];
}

function search(text) {
  byId("search").value = text;
  Object.assign(view, { words: text.toLowerCase().split(/\s+/).filter(Boolean), limit: PAGE });
  drawIncidents();
}

function reveal(id) {
  view.open.add(id);
  view.severity = null;
  search("");
  if (!byId(id)) search(id);
  byId(id)?.scrollIntoView({ block: "nearest" });
}

// The timeline: flows over time, and under them the most severe incidents.

function drawTimeline({ start, end, all, flagged }) {
  const length = Math.max(end - start, 1e-3);
  const at = (share) => new Date(start + share * length).toISOString().replace("T", " ");
  const label = (share) => (length > 864e5 ? at(share).slice(0, 16) : at(share).slice(11, length < 1e4 ? 23 : 19));
  const top = Math.log1p(Math.max(...all));
  const bar = (name, count) => styled(element("div", name), { height: `${(100 * Math.log1p(count)) / top}%` });
  const bins = all.map((count, index) => {
    const bin = element("div", "bin", bar("all", count), bar("flagged", flagged[index]));
    bin.title = `${label(index / all.length)}: ${number(count)} flows, ${number(flagged[index])} flagged`;
    return bin;
  });
  const lanes = data.incidents.filter((incident) => incident.start).slice(0, LANES).map((incident) => {
    const [left, right] = [incident.start, incident.end].map((time) => (100 * (Date.parse(time) - start)) / length);
    const text = element("span", left < 35 && right > 65 ? "inside" : "", `${incident.title}: ${incident.from} → ${incident.to}`);
    styled(text, right <= 65 ? { left: `${right}%` } : left >= 35 ? { right: `${100 - left}%` } : { left: `${left}%` });
    const mark = styled(element("i", ""), { left: `min(${left}%, 100% - 4px)`, width: `${right - left}%` });
    return button(`lane ${incident.severity}`, () => reveal(incident.id), mark, text);
  });
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => element("span", "", label(share)));
  byId("timeline").append(element("div", "bars", ...bins), element("div", "axis muted", ...ticks), ...lanes);
}

if (data.timeline) drawTimeline(data.timeline);
if (data.incidents.length) {
  drawIncidents();
  byId("search").addEventListener("input", (event) => search(event.target.value));
  byId("more").addEventListener("click", () => {
    view.limit += PAGE;
    drawIncidents();
  });
  for (const host of document.querySelectorAll(".host")) {
    host.addEventListener("click", () => {
      view.severity = null;
      search(host.textContent);
      byId("search").scrollIntoView({ block: "nearest" });
    });
  }
  if (location.hash.startsWith("#inc-")) reveal(location.hash.slice(1));
}
