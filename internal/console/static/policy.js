import { alerts, bytes, card, count, h, state, table } from "./dom.js";
import { get, notify, operator, post } from "./api.js";

// branches lists what can be a child of a table: each foreign key to it, and each join that the draft has already.
function branches(tables, parent, chosen) {
  const keys = tables.flatMap(t => {
    const ties = [...new Map(t.parents.filter(tie => tie.table === parent).map(tie => [JSON.stringify(tie.join), tie])).values()];
    return ties.map(tie => ({ name: t.name, join: tie.join, alone: ties.length === 1 }));
  });
  const is = (child, key) => child.name === key.name && (!child.join || JSON.stringify(child.join) === JSON.stringify(key.join));
  return [
    ...keys.map(key => ({ ...key, child: chosen.find(child => is(child, key)) })),
    ...chosen.filter(child => !keys.some(key => is(child, key))).map(child => ({ name: child.name, join: child.join ?? {}, child })),
  ];
}

// tree draws a table's possible children. Those of one that is not chosen show one level deep, so that a cycle ends.
// Unticked has, by parent, the children that were taken off, so that one that is ticked again is as it was.
function tree(tables, name, node, changed, unticked) {
  const list = branches(tables, name, node?.children ?? []).map(branch => {
    const key = JSON.stringify([branch.name, branch.join]);
    const onchange = ({ target }) => {
      if (!unticked.has(node)) unticked.set(node, new Map());
      node.children = (node.children ?? []).filter(child => child !== branch.child);
      if (target.checked) node.children.push(unticked.get(node).get(key) ?? { name: branch.name, join: branch.alone ? undefined : branch.join });
      else unticked.get(node).set(key, branch.child);
      changed();
    };
    const columns = Object.entries(branch.join).map(([own, parents]) => `${own} → ${parents}`).join(", ");
    return h("li", {},
      h("label", {}, h("input", { type: "checkbox", checked: Boolean(branch.child), disabled: !node, onchange }), " ", branch.name, " ", h("span", { class: "faint" }, columns)),
      node && (branch.child || branch.name !== name) && tree(tables, branch.name, branch.child, changed, unticked));
  });
  return list.length > 0 && h("ul", {}, list);
}

function result(preview, evaluate) {
  const copy = () => navigator.clipboard.writeText(preview.yaml).then(() => notify("Copied.", true), error => notify(error.message));
  const problems = preview.problems.map(p => `${p.cause.replace(/^line:\d+: /, "")}\nFix: ${p.fix}`);
  return [
    problems.length ? alerts(problems) : h("div", { class: "alert fine" }, "The policy is valid."),
    preview.yaml && card("YAML", h("pre", {}, preview.yaml), navigator.clipboard && h("button", { onclick: copy }, "Copy"),
      h("p", { class: "faint" }, "Put each entry under tables in the config, in place of any that has its name, and send pgsilt a SIGHUP.")),
    !preview.plan && problems.length === 0 && card("What it would do now", h("button", { onclick: evaluate }, "Evaluate"),
      h("p", { class: "faint" }, "This runs the policy's SQL on the source's rows, with any function that it calls. It removes nothing.")),
    preview.plan && card("What it would do now", table(["Partition", "Verdict", "By", "#Rows", "#Size"],
      preview.plan.partitions.map(p => [h("span", { title: p.reason }, p.partition), state(p.verdict), p.action, count(p.rows), bytes(p.bytes)]), "It has no partitions.")),
  ];
}

export async function policy(name) {
  const tables = await get("catalog");
  const outline = tables.find(t => t.name === name) ?? tables.find(t => t.has_policy) ?? tables[0];
  const draft = outline.draft, output = h("div", { class: "stack", "aria-live": "polite" }), family = h("div", { class: "tree" });
  const unticked = new Map();
  let timer, request;

  // preview only checks the draft, unless it is told to evaluate it.
  async function preview(evaluate = false) {
    clearTimeout(timer);
    request?.abort();
    request = new AbortController();
    let content = alerts(["Checking a policy has PostgreSQL read its SQL, so it needs the operator's token."]);
    try {
      if (operator) content = result(await post(`policy/preview?evaluate=${evaluate}`, draft, request.signal), () => preview(true));
    } catch (error) {
      if (error.name === "AbortError") return;
      content = alerts([error.message]);
    }
    output.replaceChildren(...content.flat().filter(Boolean));
  }
  function drawFamily() {
    family.replaceChildren(h("strong", {}, outline.name),
      tree(tables, outline.name, draft, () => { drawFamily(); preview(); }, unticked) || h("p", { class: "faint" }, "No table refers to it."));
  }
  const field = (key, label, control) => {
    Object.assign(control, { id: key, value: draft[key] ?? "" });
    control.addEventListener("input", () => {
      draft[key] = control.value.trim();
      request?.abort();
      clearTimeout(timer);
      timer = setTimeout(() => preview(), 250);
      for (const button of output.querySelectorAll("button")) button.disabled = true; // they belong to the draft before
    });
    return [h("label", { for: key }, label), control];
  };
  const input = (placeholder, list) => h("input", { placeholder, list, autocomplete: "off", spellcheck: "false" });
  // An input would join the lines of a value, and so put a condition into the comment before it.
  const lines = (key, placeholder) => h("textarea", { placeholder, rows: Math.max((draft[key] ?? "").split("\n").length, 2), spellcheck: "false" });
  const byHint = outline.key ? `${outline.key}, the partition key` : "a column or an expression";
  const modes = [...new Set(["", "drop", "detach", "truncate", "delete", "rebuild", draft.mode ?? ""])];

  if (!outline.has_policy) Object.assign(draft, { keep: "12 months", by: outline.key ? "" : outline.times[0] });
  drawFamily();
  preview();
  return [
    h("h1", {}, "Policy editor"),
    h("div", { class: "columns" },
      h("div", { class: "stack" },
        card("Retention", h("div", { class: "fields" },
          h("label", { for: "table" }, "Table"),
          h("select", { id: "table", onchange: ({ target }) => { location.hash = `#/policy/${encodeURIComponent(target.value)}`; } },
            tables.map(t => h("option", { value: t.name, selected: t === outline }, t.name))),
          field("keep", "Keep", input(outline.has_policy ? "for ever, unless a rule matches" : "3 months")),
          field("by", "By", draft.by?.includes("\n") ? lines("by", byHint) : input(byHint, "times")),
          field("where", "Only where", lines("where", "status <> 'open'")),
          field("mode", "Mode", h("select", {}, modes.map(mode => h("option", { value: mode }, mode || "auto")))),
          field("schedule", "Schedule", input("0 3 * * *"))),
        h("datalist", { id: "times" }, outline.times.map(column => h("option", { value: column })))),
        card("Children that go with their parent", family)),
      output),
  ];
}
