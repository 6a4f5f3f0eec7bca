// The page's address holds what is shown: `#inc-0fbe5554a3bd?q=10.0.0.5&severity=high`.
// Every change goes through it, so a link, a reload and Back all show the same.

function currentView() {
  const [target, ...rest] = location.hash.slice(1).split("?");
  const settings = new URLSearchParams(rest.join("?"));
  const severity = SEVERITIES.find((name) => name === settings.get("severity")) ?? "";
  return { target, q: settings.get("q") ?? "", severity };
}

function addressOf({ target = "", q = "", severity = "" }) {
  const settings = String(new URLSearchParams(Object.entries({ q, severity }).filter(([, value]) => value)));
  return `#${target}${settings && "?"}${settings}`;
}

// With `replacing`, Back skips the view that is left.
function record(view, replacing = false) {
  const address = addressOf(view);
  if (replacing || address === (location.hash || "#")) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
}

function link(className, view, ...children) {
  const node = element("a", className, ...children);
  node.href = addressOf(view);
  return node;
}

const idLink = (id) => link("id", { target: id }, id);

function searchLink(value, className = "value") {
  const node = link(className, { q: value }, value);
  node.title = `Show everything about ${data.names[value] ?? value}`;
  return node;
}

const hostLink = (address) => searchLink(address, "host");

const IPV4 = /^\d{1,3}(\.\d{1,3}){3}$/;
// What may be an address within a sentence. A version, as in `Chrome/120.0.0.0`, is not.
const ADDRESS_LIKE = /(?<![\w./:-])(\d{1,3}(?:\.\d{1,3}){3}(?![\w-]|\.\w)|[\da-f]*:[\da-f:.]*(?:[\da-f]|::)(?!\w))/gi;

// An address in one spelling, as IPv6 has many. Anything else gives null.
function canonical(text) {
  if (IPV4.test(text)) return text;
  if (!/^[\da-f.]*:[\da-f:.]+$/i.test(text)) return null;
  try {
    return new URL(`http://[${text}]`).hostname.slice(1, -1);
  } catch {
    return null; // `URL.canParse` would stop the whole page in a browser from before 2024
  }
}

// A text whose addresses are links.
const linked = (text) => text.split(ADDRESS_LIKE).map((part, at) => (at % 2 && canonical(part) ? hostLink(part) : part));
