import { h } from "./dom.js";

async function call(path, options) {
  const response = await fetch(`/api/${path}`, options);
  if (response.status === 401) location.assign("/sign-in");
  const body = await response.json();
  if (!response.ok) throw new Error([body.detail, ...(body.errors ?? []).map(e => `${e.location}: ${e.message}`)].join("\n"));
  return body;
}

export const get = (path, query = {}) => call(`${path}?${new URLSearchParams(query)}`);
export const post = (path, body, signal) =>
  call(path, { method: "POST", signal, headers: { "Content-Type": "application/json" }, body: body && JSON.stringify(body) });

export const session = await get("session");
export const operator = session.role === "operator";

export function notify(text, fine) {
  const notice = document.getElementById("notice");
  Object.assign(notice, { hidden: !text, textContent: text, className: fine ? "fine" : "" });
}

// action is a button for an operator. Its work returns what to say, and whether that is good news.
export function action(label, work, question) {
  const onclick = async ({ target }) => {
    if (question && !confirm(question)) return;
    target.disabled = true;
    notify(`${label}…`, true);
    try {
      notify(...await work());
    } catch (error) {
      notify(error.message);
    }
    target.disabled = false;
    dispatchEvent(new Event("refresh"));
  };
  return h("button", { onclick, disabled: !operator, title: !operator && "That needs the operator's token." }, label);
}

// removal runs retention, and asks before a table's first run takes over half of it.
export async function removal(path, body) {
  const held = result => result.partitions.filter(p => p.verdict === "held");
  let result = await post(path, body);
  const question = held(result).find(p => p.reason.endsWith(", and that was not confirmed"))?.reason.split(", and that")[0];
  if (question && confirm(`Go on, though ${question}?`)) result = await post(`${path}?yes=true`, body);
  const rows = result.partitions.reduce((sum, p) => sum + p.removed_rows, 0);
  return [`Removed ${rows.toLocaleString("en")} rows; ${held(result).length} held.`, held(result).length === 0];
}
