// Tables that sort. A column has a name, a value to sort by, and optionally its own way to show a row.

const collator = new Intl.Collator("en", { numeric: true });

function sorted(rows, column, descending) {
  const keyed = rows.map((row) => [column.value(row) ?? "", row]);
  const compare = (a, b) => (typeof a === "string" || typeof b === "string" ? collator.compare(a, b) : a - b);
  return keyed.sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b))).map(([, row]) => row);
}

function cells(columns, row) {
  return columns.map((column) => {
    const content = (column.show ?? column.value)(row) ?? "";
    const cell = element("td", column.style, content);
    if (content !== "") cell.dataset.name = column.name; // a narrow page has no heading above the cell
    return cell;
  });
}

// `rowsOf` makes an item's rows. The headings are made once, so that sorting keeps the keyboard's focus.
function sortingTable({ className, columns, noun, first, descending = false, rowsOf }) {
  let items = [];
  let chosen = columns[0];
  const body = element("tbody", "");
  const pages = pager(first, 100, noun, (shown) => body.replaceChildren(...shown.flatMap(rowsOf)));
  const headings = columns.map((column) => {
    const choose = () => {
      descending = chosen === column ? !descending : column.style === "number";
      chosen = column;
      show(items);
    };
    return element("th", column.style === "number" ? "number" : "", button("", choose, column.name));
  });
  function show(all, target) {
    items = all;
    headings.forEach((heading, at) => {
      heading.ariaSort = columns[at] === chosen ? (descending ? "descending" : "ascending") : null;
    });
    pages.show(sorted(items, chosen, descending), target);
  }
  const table = element("table", `sorting ${className}`, element("thead", "", element("tr", "", headings)), body);
  return { node: element("div", "", table, pages.node), show };
}

const countColumn = (name, field) => ({ name, style: "number", value: (row) => row[field], show: (row) => number(row[field]) });
const scoreColumn = { name: "Score", style: "number", value: (row) => row.score, show: (row) => row.score.toFixed(2) };

function endColumn(name, side) {
  function show(flow) {
    const [address, port] = [flow[`${side}_ip`], flow[`${side}_port`]];
    const host = address === null ? [] : address.includes(":") ? ["[", hostLink(address), "]"] : [hostLink(address)];
    return port === null ? host : [...host, `:${port}`];
  }
  return { name, style: "end", value: (flow) => `${flow[`${side}_ip`]} ${flow[`${side}_port`]}`, show };
}

const FLOW_COLUMNS = [
  { name: "Start", value: (flow) => flow.start?.slice(0, 23).replace("T", " ") ?? `row ${flow.row}` },
  endColumn("Client", "src"),
  endColumn("Server", "dst"),
  { name: "Protocol", value: (flow) => data.protocols[flow.protocol] ?? flow.protocol },
  countColumn("Seconds", "duration"),
  countColumn("Bytes sent", "src_bytes"),
  countColumn("Received", "dst_bytes"),
  { name: "Verdict", value: (flow) => flow.verdict },
  scoreColumn,
  { name: "Application, name", style: "text", value: (flow) => [flow.application, flow.hostname].filter(Boolean).join(", ") },
  { name: "Opening", style: "text", value: (flow) => flow.said },
];

const asFlow = (values) => Object.fromEntries(data.columns.map((name, at) => [name, values[at]]));
const benignFlows = data.benign.map(asFlow);

function flowTable(first) {
  const rowsOf = (flow) => element("tr", "", cells(FLOW_COLUMNS, flow));
  return sortingTable({ className: "flows", columns: FLOW_COLUMNS, noun: "flow", first, rowsOf });
}
