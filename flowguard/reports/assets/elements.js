// Making elements, and writing numbers and times.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const SEVERITIES = ["critical", "high", "medium", "low"];
const COPIED_FOR = 1500; // milliseconds

// Strings become text nodes. Nothing on this page is ever parsed as HTML.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(2).filter((child) => child !== null));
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

const joined = (parts, separator) => parts.flatMap((part, at) => (at ? [separator, part] : [part]));
const lines = (parts) => parts.map((part) => element("p", "", part));
const badge = (severity) => element("span", `badge ${severity}`, severity);

// A list of names and values, without those that are empty.
function facts(entries) {
  const present = Object.entries(entries).filter(([, value]) => value && value.length !== 0);
  return element("dl", "", present.map(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
}

function copyButton(text) {
  let timer;
  const node = button("copy", () => {
    // The newer clipboard API is not offered to a page that was opened over plain HTTP.
    const write = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", write);
    node.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    document.removeEventListener("copy", write);
    clearTimeout(timer);
    timer = setTimeout(() => (node.textContent = "Copy"), COPIED_FOR);
  }, "Copy");
  return node;
}

const filterBox = (filter) => element("div", "filter", element("code", "code", filter), copyButton(filter));

// Shows the first `first` items, and `step` more at each click. `place` puts those shown on the page.
function pager(first, step, noun, place) {
  let items = [];
  let limit = first;
  const count = element("span", "");
  const more = button("more", () => showUpTo(limit + step), "Show more");
  const node = element("p", "footing muted", count, " ", more);
  function showUpTo(wanted) {
    limit = wanted;
    place(items.slice(0, limit));
    count.textContent = `Showing ${number(Math.min(limit, items.length))} of ${counted(items.length, noun)}`;
    more.hidden = limit >= items.length;
    node.hidden = items.length <= first;
  }
  // A `target` beyond the limit takes the first place, as showing all before it could take long.
  function show(all, target) {
    items = all.indexOf(target) >= first ? [target, ...all.filter((item) => item !== target)] : all;
    showUpTo(first);
  }
  return { node, show };
}

const number = (value) => (value === null ? "" : value.toLocaleString("en-US"));
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const clock = (time) => (time === null ? "" : new Date(time).toISOString().slice(0, 19).replace("T", " "));

function period({ start, end }) {
  const [first, last] = [clock(start), clock(end)];
  if (first === last) return first && `${first} UTC`;
  return `${first} to ${first.slice(0, 10) === last.slice(0, 10) ? last.slice(11) : last} UTC`;
}

function lasting(seconds) {
  if (seconds === null) return "";
  if (seconds < 1) return "< 1 s";
  const [size, unit] = seconds >= 172800 ? [86400, "days"] : seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
}
