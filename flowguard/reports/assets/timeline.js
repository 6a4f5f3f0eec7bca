// The timeline: flows over time, and under them a lane for each host.

const ROWS_PER_LANE = 4;
const ROW_HEIGHT = 13; // pixels
const MARK_GAP = 0.015; // of the whole width: marks that are closer go in different rows

const timeAt = (share) => data.timeline.start + share * (data.timeline.end - data.timeline.start);
const shareAt = (time) => (time - data.timeline.start) / Math.max(data.timeline.end - data.timeline.start, 1);

function flowBars({ all, flagged }) {
  const top = Math.log1p(Math.max(...all));
  const bar = (name, count) => styled(element("div", name), { height: `${(100 * Math.log1p(count)) / top}%` });
  const bins = all.map((count, at) => {
    const bin = element("div", "bin", bar("all", count), bar("flagged", flagged[at]));
    const range = period({ start: timeAt(at / all.length), end: timeAt((at + 1) / all.length) });
    bin.title = `${range}: ${counted(count, "flow")}, ${number(flagged[at])} flagged`;
    return bin;
  });
  return element("div", "bars", bins);
}

function timeAxis({ start, end }) {
  const [from, to] = end - start > 864e5 ? [5, 16] : [11, end - start < 1e4 ? 23 : 19];
  const label = (share) => new Date(timeAt(share)).toISOString().replace("T", " ").slice(from, to);
  return element("div", "axis muted", [0, 0.25, 0.5, 0.75, 1].map((share) => element("span", "", label(share))));
}

// Hosts with their marks. The hosts of the most severe incidents come first.
function lanesOf({ cases, incidents }) {
  const lanes = new Map();
  for (const one of incidents.filter((incident) => incident.start !== null)) {
    const mark = { start: one.start, end: one.end, style: one.severity, target: one.id, text: one.summary, kind: one.title };
    for (const host of one.lanes) lanes.set(host, (lanes.get(host) ?? new Set()).add(mark));
  }
  for (const one of cases) {
    for (const step of one.steps.filter(({ incident, start }) => !incident && start !== null)) {
      const mark = { start: step.start, end: step.start, style: "unflagged", target: one.id, text: `Not flagged: ${step.text}` };
      for (const host of step.hosts) lanes.get(host)?.add(mark);
    }
  }
  return [...lanes];
}

function lane([host, marks]) {
  const rowEnds = [];
  const nodes = [...marks].sort((a, b) => a.start - b.start).map((mark) => {
    const [left, right] = [shareAt(mark.start), shareAt(mark.end)];
    let row = rowEnds.findIndex((end) => end + MARK_GAP < left);
    if (row < 0) row = rowEnds.length < ROWS_PER_LANE ? rowEnds.length : rowEnds.indexOf(Math.min(...rowEnds));
    rowEnds[row] = Math.max(right, rowEnds[row] ?? 0);
    const node = link(`mark ${mark.style}`, { target: mark.target });
    node.title = node.ariaLabel = `${period(mark)}\n${mark.text}`;
    return styled(node, { left: `min(${100 * left}%, 100% - 9px)`, width: `${100 * (right - left)}%`, top: `${row * ROW_HEIGHT}px` });
  });
  const kinds = [...new Set([...marks].map((mark) => mark.kind))].filter(Boolean).join(", ");
  const name = element("p", "", hostLink(host), " ", data.names[host] ?? null, element("small", "muted", kinds));
  return element("div", "lane", name, styled(element("div", "track", nodes), { height: `${rowEnds.length * ROW_HEIGHT}px` }));
}
