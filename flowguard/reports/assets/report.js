// Fills the page's sections, and keeps them in step with its address.

// Each is a list of what `make` gives for an item. A section that the result does not need is absent.
function listIn(id, first, step, noun, make) {
  const list = element("div", "");
  const pages = pager(first, step, noun, (shown) => list.replaceChildren(...shown.map(make)));
  byId(id)?.append(list, pages.node);
  return pages;
}

if (data.timeline) byId("timeline").append(flowBars(data.timeline), timeAxis(data.timeline));
const laneList = listIn("timeline", 8, 50, "host", lane);
const caseList = listIn("cases", 5, 20, "case", caseCard);
const leadList = listIn("leads", 5, 20, "lead", leadItem);
const benignTable = flowTable(50);
byId("incidents")?.append(incidentTable.node);
byId("benign")?.append(benignTable.node);
for (const node of document.querySelectorAll(".prose")) node.replaceChildren(...linked(node.textContent));

const severityButtons = SEVERITIES.flatMap((severity) => {
  const count = data.incidents.filter((incident) => incident.severity === severity).length;
  const choose = () => narrow({ severity: currentView().severity === severity ? "" : severity });
  const node = button(severity, choose, `${number(count)} ${severity}`);
  node.value = severity;
  return count ? [node] : [];
});
byId("severities").append(...severityButtons);

// The bar's links lead to a section, and keep the search.
const sectionLinks = [...document.querySelectorAll("#bar nav a")].map((node) => [node, node.hash.slice(1)]);

function statusOf(view, found) {
  if (!view.q.trim() && !view.severity) return [];
  const nouns = { cases: "case", incidents: "incident", leads: "lead", benign: "benign flow" };
  const counts = Object.entries(nouns).filter(([kind]) => data[kind].length)
    .map(([kind, noun]) => `${number(found[kind].length)} of ${counted(data[kind].length, noun)}`);
  const anything = Object.keys(nouns).some((kind) => found[kind].length);
  let text = !anything ? "Nothing matches." : `${found.partly ? "Only part of a word matches" : "Matching"}: ${counts.join(", ")}.`;
  const matched = new Set(found.incidents);
  const cut = view.q.trim() ? data.incidents.filter((one) => !matched.has(one) && !unlisted(one).complete) : [];
  if (cut.length) text += ` The page holds only some of the hosts, ports and names of ${counted(cut.length, "large incident")}; CSV output has them all.`;
  return [text, " ", link("", {}, "Show everything")];
}

function draw() {
  const view = currentView();
  const found = find(view);
  const target = incidentById.get(view.target);
  if (target) opened.add(target.id);
  if (byId("search").value !== view.q) byId("search").value = view.q;
  for (const node of severityButtons) node.ariaPressed = node.value === view.severity;
  for (const [node, section] of sectionLinks) node.href = addressOf({ ...view, target: section });
  byId("status").replaceChildren(...statusOf(view, found));
  if (data.timeline) laneList.show(lanesOf(found));
  caseList.show(found.cases, found.cases.find((one) => one.id === view.target));
  incidentTable.show(found.incidents, target);
  leadList.show(found.leads);
  benignTable.show(found.benign);
  for (const kind of ["cases", "incidents", "leads", "benign"]) byId(kind)?.toggleAttribute("hidden", !found[kind].length);
}

// A search's results begin under the bar. If they begin above the screen, they are brought back.
function showResults() {
  if (byId("results").getBoundingClientRect().top < 0) byId("results").scrollIntoView();
}

function showTarget() {
  const target = byId(currentView().target);
  if (!target) return;
  const covered = getComputedStyle(byId("bar")).position === "sticky" ? byId("bar").offsetHeight : 0;
  styled(target, { scrollMarginTop: `${covered + 8}px` }).scrollIntoView();
  target.querySelector(".opener, .id")?.focus({ preventScroll: true });
}

function narrow(change, replacing = false) {
  record({ ...currentView(), target: "", ...change }, replacing);
  draw();
  showResults();
}

let typing = false; // one search is one step for Back, however many keys it took
byId("search").addEventListener("input", (event) => {
  narrow({ q: event.target.value }, typing);
  typing = true;
});
byId("search").addEventListener("blur", () => (typing = false));

document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (address !== location.hash) history.pushState(null, "", address);
  draw();
  if (currentView().target) showTarget();
  else showResults();
});

addEventListener("popstate", () => {
  typing = false;
  draw();
  showTarget();
});

draw();
showTarget();
