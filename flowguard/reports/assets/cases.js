// A case, told in order of time, and a lead.

const incidentById = new Map(data.incidents.map((one) => [one.id, one]));

function stepItem(step, at, shown) {
  const previous = shown[at - 1];
  const [day, time] = clock(step.start).split(" ");
  const newDay = !previous || !clock(previous.start).startsWith(day);
  const when = element("time", "", newDay ? element("span", "day", day) : null, " ", time ?? null);
  const incident = incidentById.get(step.incident);
  const mark = incident ? null : [element("span", "tag", "not flagged"), " "];
  const source = incident && previous?.incident !== incident.id ? [" ", idLink(incident.id)] : null;
  const text = element("p", step.success ? "success" : "", mark, linked(step.text), source);
  return element("li", incident ? incident.severity : "unflagged", when, text);
}

// The key steps are shown first. Others take their places among them.
function stepList({ steps, key_steps: keys }) {
  const list = element("ol", "steps");
  const pages = pager(keys.length, 100, "step", (places) => {
    const shown = places.sort((a, b) => a - b).map((place) => steps[place]);
    list.replaceChildren(...shown.map(stepItem));
  });
  pages.show([...new Set([...keys, ...steps.keys()])]);
  return element("div", "course", element("h3", "", "Step by step"), list, pages.node);
}

// An indicator's link searches this page. It never leads to the attacker's server.
function indicatorList(indicators) {
  if (!indicators.length) return null;
  const list = element("ul", "indicators");
  const item = ([kind, value]) => element("li", "", element("span", "muted", kind), searchLink(value));
  const pages = pager(6, 100, "indicator", (shown) => list.replaceChildren(...shown.map(item)));
  pages.show(indicators);
  const copy = copyButton(indicators.map(([, value]) => value).join("\n"));
  return [element("h3", "", "Indicators ", copy), list, pages.node];
}

function caseCard(one) {
  const inputs = [...new Set(data.incidents.filter((incident) => incident.case === one.id).flatMap((incident) => incident.inputs))];
  const unnamed = one.who.length > LISTED ? [`and ${number(one.who.length - LISTED)} more`] : [];
  const about = facts({
    "Local hosts": lines([...one.who.slice(0, LISTED).map(linked), ...unnamed]),
    Hosts: some(one.hosts, one.hosts.length, hostLink),
    Input: some(inputs, inputs.length, (path) => path),
  });
  const outcomes = element("ul", one.success ? "outcomes success" : "outcomes", one.outcomes.map((text) => element("li", "", linked(text))));
  const story = element("div", "story",
    element("div", "", element("h3", "", "What came of it"), outcomes), stepList(one), element("div", "", about, indicatorList(one.indicators)));
  const card = element("article", `card case ${one.severity}`,
    element("div", "heading", badge(one.severity), element("h2", "", linked(one.title)), element("span", "muted", period(one)), idLink(one.id)),
    story);
  card.id = one.id;
  return card;
}

function leadItem(lead) {
  const why = element("div", "",
    element("p", "summary", element("span", "tag", `score ${lead.score.toFixed(2)}`), " ", linked(lead.summary)),
    element("ul", "", lead.reasons.map((reason) => element("li", "", linked(reason)))),
    element("h3", "", "To see the evidence for and against"), filterBox(lead.command));
  const filter = element("details", "", element("summary", "", "Filter"), filterBox(lead.filter));
  const about = facts({ When: period(lead), "Local host": lines(lead.who.map(linked)), Input: lead.input, Wireshark: filter });
  return element("article", "lead pair", why, about);
}
