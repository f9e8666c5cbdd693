import { alerts } from "./dom.js";
import { get, notify, session } from "./api.js";
import { overview, samples } from "./overview.js";
import { timeline } from "./timeline.js";
import { leases, receipts, tasks } from "./records.js";
import { policy } from "./policy.js";

const pages = { "": overview, table: timeline, tasks, receipts, leases, policy };
const main = document.querySelector("main");
let latest = 0;
let drawing = false;

async function draw(fresh) {
  const [, name = "", argument = ""] = location.hash.split("/");
  const page = Object.hasOwn(pages, name) ? pages[name] : overview;
  // Nothing is drawn over what someone is typing or selecting.
  if (!fresh && (drawing || page === policy || document.hidden || !getSelection().isCollapsed)) return;
  const turn = ++latest;
  drawing = true;
  let content;
  try {
    content = await page(decodeURIComponent(argument));
  } catch (error) {
    content = alerts([error.message]);
  }
  if (turn !== latest) return;
  drawing = false;
  main.replaceChildren(...content.flat().filter(Boolean));
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#/${name === "table" ? "" : name}` ? "page" : null;
}

document.getElementById("who").textContent = `${session.pipeline} · ${session.role}`;
addEventListener("hashchange", () => { notify(""); draw(true); });
addEventListener("refresh", () => draw(false));
samples.push(...await get("samples"));
await draw(true);

const events = new EventSource("/api/events");
let beats = 0;
events.addEventListener("task", () => draw(false));
events.addEventListener("sample", ({ data }) => {
  const sample = JSON.parse(data);
  if (sample.time === samples.at(-1)?.time) return;
  samples.push(sample);
  samples.splice(0, samples.length - 1800);
  // A timeline plans retention, which is too much work for every beat.
  if (++beats % (location.hash.startsWith("#/table/") ? 15 : 2) === 0) draw(false);
});
events.addEventListener("error", () => notify("pgsilt does not answer, so this page may be out of date."));
events.addEventListener("open", () => { if (beats > 0) notify(""); });
