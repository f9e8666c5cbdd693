import { bounds, bytes, card, count, h, link, state, table, when } from "./dom.js";
import { action, get, post, removal } from "./api.js";

function control(task) {
  if (task.state === "running") return action("Cancel", async () => { await post(`tasks/${task.id}/cancel`); return [`Task ${task.id} is being cancelled.`, true]; });
  return task.state !== "done" && action("Retry", () => removal(`tasks/${task.id}/retry`));
}

export async function tasks(id) {
  const [all, one] = await Promise.all([get("tasks"), id && get(`tasks/${Number(id)}`)]);
  return [
    h("h1", {}, "Tasks"),
    one && card(`Task ${one.id} on ${one.table}`, table(["Subtask", "State", "#Rows", "#Freed", "#Took", "Why"],
      (one.subtasks ?? []).map(s => [s.segment, state(s.state), count(s.rows), bytes(s.bytes_freed), `${s.seconds.toFixed(1)} s`, s.reason]), "It has no subtasks.")),
    card("", table(["Task", "Table", "State", "Started", "#Rows", "#Freed", "Why", ""],
      all.map(t => [link("tasks", t.id, `Task\u00a0${t.id}`), link("table", t.table), state(t.state), when(t.started), count(t.rows), bytes(t.bytes_freed), t.reason, control(t)]),
      "Retention has not run yet.")),
  ];
}

export async function receipts(name) {
  const all = await get("receipts", { table: name });
  const short = text => h("code", { title: text }, text.slice(0, 12));
  return [
    h("h1", {}, name ? `Receipts of ${name}` : "Receipts"),
    card("", table(["#Receipt", "Time", "By", "Partition", "Bounds", "#Rows", "#Size", "Digest", "Chain"],
      all.map(r => [String(r.id), when(r.time), r.mode, link("table", r.table, r.name), bounds(r.bound), count(r.rows), bytes(r.bytes), short(r.digest), short(r.chain)]),
      "Nothing has been removed yet."),
    all.length === 200 && h("p", { class: "faint" }, "These are the latest 200; pgsilt audit lists them all.")),
  ];
}

export async function leases() {
  const entries = list => list.map(e => h("div", {}, e.holder, e.shared && " (shared)", h("span", { class: "faint" }, " since ", when(e.since))));
  return [
    h("h1", {}, "Leases"),
    card("", table(["Resource", "Held by", "Waiting", "Last use"], (await get("leases")).map(r => [
      r.name, entries(r.holders), entries(r.queue), r.last_use && [state(r.last_use.outcome), " ", r.last_use.holder, " ", when(r.last_use.ended)],
    ]), "Nobody has asked for a lease yet.")),
  ];
}
