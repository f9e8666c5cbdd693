// Everything on a page is built here, from nodes, so text from the database is never read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter(child => child != null && child !== false && child !== ""));
  return node;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const alerts = texts => texts.filter(Boolean).map(text => h("div", { class: "alert" }, text));
export const figures = pairs => h("div", { class: "figures" }, pairs.map(([name, value]) => card("", h("span", { class: "faint" }, name), h("strong", {}, value))));
export const link = (page, name, text = name) => h("a", { href: `#/${page}/${encodeURIComponent(name)}` }, text);

// A heading that starts with # is that of a column of numbers.
export function table(headings, rows, empty) {
  if (rows.length === 0) return h("p", { class: "faint" }, empty);
  const kind = i => ({ class: headings[i].startsWith("#") && "number" });
  return h("table", {},
    h("thead", {}, h("tr", {}, headings.map((text, i) => h("th", kind(i), text.replace(/^#/, ""))))),
    h("tbody", {}, rows.map(row => h("tr", {}, row.map((cell, i) => h("td", kind(i), cell))))));
}

const tones = {
  good: ["mirrored", "live", "done", "equal", "running", "succeeded"],
  warn: ["due", "copying", "checking", "repairing", "paused", "cancelled", "stale", "expired"],
  bad: ["held", "trouble", "gap", "failed", "differs", "stopped"],
  silt: ["retired", "dropped", "detached", "truncated", "deleted", "rebuilt"],
};
export const tone = word => Object.keys(tones).find(name => tones[name].includes(word.split(" ")[0])) ?? "";
export const state = word => h("span", { class: `state ${tone(word)}` }, word);

export const count = n => (n < 0 ? "?" : Math.round(n).toLocaleString("en"));
export const when = text => (text ? h("time", { datetime: text, title: text }, new Date(text).toLocaleString("sv")) : "");
export const bounds = text => text.replace(/^FOR VALUES /, "").replace(/^FROM \('(.*)'\) TO \('(.*)'\)$/, "$1 to $2");

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log10(Math.max(n, 1)) / 3), 5);
  return `${Number((n / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}
