import { bounds, bytes, card, count, figures, h, link, state, table, tone } from "./dom.js";
import { action, get, removal } from "./api.js";
import { verify } from "./overview.js";

function strip(partitions) {
  const most = Math.max(1, ...partitions.map(p => p.bytes));
  const bars = partitions.map(p => {
    const bar = h("div", { class: tone(p.state), title: `${p.name}: ${p.state}, ${bytes(p.bytes)}\n${p.reason}` });
    bar.style.height = `${8 + 92 * p.bytes / most}%`;
    return bar;
  });
  const states = [...new Set(partitions.map(p => p.state))];
  return [
    h("div", { class: "bar" }, states.map(name => state(`${name} ${partitions.filter(p => p.state === name).length}`)),
      h("span", { class: "faint" }, "Oldest first; the height is the size.")),
    h("div", { class: "timeline", role: "img", "aria-label": "The partitions, as the table below lists them" }, bars),
  ];
}

export async function timeline(name) {
  const line = await get("timeline", { table: name });
  const sum = (member, ...states) => line.partitions.filter(p => states.includes(p.state)).reduce((total, p) => total + Math.max(p[member], 0), 0);
  const due = line.partitions.some(p => p.state === "due" || p.state === "held");
  return [
    h("div", { class: "bar" }, h("h1", {}, line.table), link("receipts", line.table, "Receipts"), link("policy", line.table, "Edit the policy"), verify([name]),
      due && action("Remove what is due", () => removal("retain", { tables: [name], execute: true }), `Prove what is due in ${line.table}, and remove it from PostgreSQL?`)),
    figures([
      ["In PostgreSQL", bytes(sum("bytes", "live", "due", "held"))], ["Due or held", bytes(sum("bytes", "due", "held"))],
      ["Freed", bytes(line.bytes_freed)], ["Rows retired", count(sum("rows", "retired"))],
    ]),
    card("Timeline", strip(line.partitions)),
    card("Partitions", table(["Partition", "Bounds", "State", "#Rows", "#Size", "Why"],
      line.partitions.map(p => [p.name, h("time", {}, bounds(p.bound)), state(p.state), count(p.rows), bytes(p.bytes), p.reason]), "It has none."),
    line.notes.map(note => h("p", { class: "faint" }, `Note: ${note}`))),
  ];
}
