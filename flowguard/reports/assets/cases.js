// A case, told in order of time, and a lead.

const incidentById = new Map(data.incidents.map((one) => [one.id, one]));

function stepItem(step, previous) {
  const [day, time] = clock(step.start).split(" ");
  const newDay = !previous || !clock(previous.start).startsWith(day);
  const when = element("time", "", newDay ? element("span", "day", day) : null, " ", time ?? null);
  const incident = incidentById.get(step.incident);
  const source = incident ? idLink(incident.id) : element("span", "tag", "not flagged");
  const success = step.success ? [" ", element("span", "tag success", "outcome")] : null;
  const text = element("p", "", linked(step.text), " ", source, success);
  return element("li", incident ? incident.severity : "unflagged", when, text);
}

// The key steps are shown first. Others take their places among them.
function stepList({ steps, key_steps: keys }) {
  const list = element("ol", "steps");
  const pages = pager(keys.length, 100, "step", (places) => {
    const shown = places.sort((a, b) => a - b).map((place) => steps[place]);
    list.replaceChildren(...shown.map((step, at) => stepItem(step, shown[at - 1])));
  });
  pages.show([...new Set([...keys, ...steps.keys()])]);
  return element("div", "", element("h3", "", "Step by step"), list, pages.node);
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
  const about = facts({
    Outcomes: one.outcomes.length ? lines(one.outcomes.map(linked)) : "No success was seen",
    Hosts: some(one.hosts, one.hosts.length, hostLink),
    "Known as": lines(one.who.slice(0, LISTED).map(linked)),
    Input: some(inputs, inputs.length, (path) => path),
  });
  const card = element("article", `card case ${one.severity}`,
    element("div", "heading", badge(one.severity), element("span", "muted", period(one)), idLink(one.id)),
    element("p", "summary", linked(one.summary)),
    element("div", "story", stepList(one), element("div", "", about, indicatorList(one.indicators))));
  card.id = one.id;
  return card;
}

function leadItem(lead) {
  const why = element("div", "",
    element("p", "summary", element("span", "tag", `score ${lead.score.toFixed(2)}`), " ", linked(lead.summary)),
    element("ul", "", lead.reasons.map((reason) => element("li", "", reason))));
  const about = facts({ When: period(lead), "Known as": lines(lead.who.map(linked)), Input: lead.input, Wireshark: filterBox(lead.filter) });
  return element("article", "lead pair", why, about);
}
