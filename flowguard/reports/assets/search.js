// Searching by whole value: 10.0.0.1 is not 10.0.0.12, and 80/tcp is not 8080/tcp.

let index;
// The hosts, ports and names that an incident's record does not list. They can be many, so they are read late.
function unlisted(incident) {
  index ??= JSON.parse(byId("index").textContent);
  return index[incident.id] ?? { hosts: [], ports: [], names: [], complete: true };
}

// Gives a function that tells what an item can be found by. Each item is described once.
function findable(describe) {
  const known = new WeakMap();
  return (item) => {
    if (!known.has(item)) {
      const { values, texts } = describe(item);
      const spelled = (value) => (String(value).includes(":") && canonical(value)) || String(value);
      known.set(item, {
        values: new Set(values.flat(3).filter((value) => value !== null).map(spelled)),
        text: texts.flat(3).join("\n").toLowerCase(),
      });
    }
    return known.get(item);
  };
}

const service = (flow) => `${flow.dst_port}/${data.protocols[flow.protocol]}`;
const portsIn = (text) => text.match(/\b\d+\/(tcp|udp|sctp)\b/g) ?? [];

const flowTerms = findable((flow) => ({
  values: [flow.src_ip, flow.dst_ip, flow.hostname, flow.src_port, service(flow)],
  texts: [flow.verdict, flow.application, flow.hostname, flow.said, data.names[flow.src_ip], data.names[flow.dst_ip]],
}));

const incidentTerms = findable((one) => {
  const [rest, flows] = [unlisted(one), one.sample.map(asFlow)];
  return {
    values: [
      one.sources, one.targets, one.ports, one.open_ports, one.hostnames, Object.values(one.details),
      rest.hosts, rest.ports, rest.names,
    ],
    texts: [
      one.id, one.case, one.verdict, one.severity, one.summary, one.attack, one.direction, one.reasons, one.who,
      one.applications, one.hostnames, rest.names, one.inputs, Object.values(one.details),
      flows.map((flow) => [flow.hostname, flow.said]),
    ],
  };
});

const caseTerms = findable((one) => ({
  values: [one.hosts, one.indicators, one.steps.map((step) => [step.hosts, step.port, portsIn(step.text)])],
  texts: [one.id, one.title, one.who, one.outcomes, one.indicators, one.steps.map((step) => step.text)],
}));

const leadTerms = findable((lead) => ({
  values: [lead.hosts, lead.hostname, lead.port, portsIn(lead.summary)],
  texts: [lead.summary, lead.hostname, lead.reasons, lead.who, lead.input],
}));

// A test of an item's terms for one word. With `partly`, a name or a word may be part of a longer one.
function wordTest(word, partly) {
  const address = canonical(word.replace(/^\[(.*)\]$/, "$1"));
  if (address) return ({ values }) => values.has(address);
  if (/^\d+\/[a-z]+$/.test(word)) return ({ values }) => values.has(word);
  if (/^\d{1,5}$/.test(word)) return ({ values }) => ["", "/tcp", "/udp", "/sctp"].some((end) => values.has(word + end));
  if (/^\d{1,3}(\.\d{1,3}){0,2}\.?$/.test(word)) {
    const network = word.replace(/\.?$/, ".");
    return ({ values }) => [...values].some((value) => value.startsWith(network) && IPV4.test(value));
  }
  const endpoint = word.match(/^(\d+(?:\.\d+){3}|\[.+\]):(\d+)$/);
  if (endpoint) {
    const tests = endpoint.slice(1).map((part) => wordTest(part, false));
    return (terms) => tests.every((test) => test(terms));
  }
  if (partly) return ({ text }) => text.includes(word);
  // A domain also finds the names under it.
  const whole = new RegExp(`(?<![\\w-])${word.replace(/[^\w]/g, "\\$&")}(?![\\w-]|\\.\\w)`);
  return ({ text }) => whole.test(text);
}

function matching({ q, severity }, partly) {
  const words = q.toLowerCase().replaceAll("[.]", ".").replace(/\bhxxp(?=s?:)/g, "http").split(/\s+/).filter(Boolean);
  const tests = words.map((word) => wordTest(word, partly));
  const kept = (items, terms) =>
    items.filter((item) => (!severity || item.severity === severity) && tests.every((test) => test(terms(item))));
  const incidents = kept(data.incidents, incidentTerms);
  const cases = new Set([...kept(data.cases, caseTerms).map((one) => one.id), ...incidents.map((one) => one.case)]);
  return {
    cases: data.cases.filter((one) => cases.has(one.id)),
    incidents,
    leads: kept(data.leads, leadTerms),
    benign: kept(benignFlows, flowTerms),
  };
}

// What a view shows. Parts of words count only if no whole one does, as while a name is being typed.
function find(view) {
  const whole = matching(view, false);
  const anything = Object.values(whole).some((items) => items.length);
  return anything ? { ...whole, partly: false } : { ...matching(view, true), partly: true };
}
