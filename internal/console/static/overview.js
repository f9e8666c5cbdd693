import { alerts, bytes, card, count, figures, h, link, state, table, when } from "./dom.js";
import { action, get, post } from "./api.js";
import { chart } from "./chart.js";

export const samples = [];

export const verify = tables => action("Verify", async () => {
  const wrong = (await post("verify", { tables })).filter(result => result.result !== "equal");
  return wrong.length ? [wrong.map(result => `${result.table}: ${result.result}`).join("\n")] : ["The archive equals the source, value by value.", true];
});

function controls(status) {
  const send = (label, path, text, question) => action(label, async () => { await post(path); return [text, true]; }, question);
  if (status.paused) return send("Resume", "resume", "Resumed.");
  return [
    send("Pause retention", "pause", "Retention is paused."),
    send("Pause mirroring", "pause?what=mirroring", "Mirroring is paused.", "PostgreSQL keeps its log for as long as mirroring is paused. Go on?"),
  ];
}

export async function overview() {
  const status = await get("status");
  const seconds = n => `${Number(n.toFixed(1))} s`;
  const health = status.paused ? `paused ${status.paused}` : status.running && !status.error ? "running" : "stopped";
  return [
    h("div", { class: "bar" }, h("h1", {}, status.source, " ", state(health)), verify([]), controls(status)),
    alerts([status.error, status.relay?.error, status.gap && `There is a gap in the log: ${status.gap}`, status.stalled,
      ...status.losses.map(loss => loss.cause), ...status.tables.flatMap(t => t.troubles)]),
    figures([
      ["Lag", seconds(status.lag_seconds)],
      ["Log to archive", bytes(status.lag_bytes)],
      ["WAL held", bytes(status.wal_held_bytes) + (status.wal_limit_bytes ? ` of ${bytes(status.wal_limit_bytes)}` : "")],
      ["Partitions retired", count(status.tables.reduce((sum, t) => sum + t.retired, 0))],
    ]),
    h("div", { class: "columns" },
      card("Lag", chart("Lag", samples, "lag_seconds", seconds)),
      card("Rows stored each second", chart("Rows stored each second", samples, "rows_per_second", n => n.toLocaleString("en", { notation: "compact" })))),
    card("Tables", table(["Table", "State", "#Partitions", "#Retired", "Last proof", "Next expiry"], status.tables.map(t => [
      link("table", t.name), state(t.state), count(t.segments), count(t.retired),
      t.last_proof ? [state(t.last_proof.equal ? "equal" : "differs"), " ", when(t.last_proof.at)] : "never", t.next_expiry,
    ]), "The archive cannot be read.")),
  ];
}
