// Connects the form on ChartView's page to a Draft. Without this script, the browser posts the form as usual.

const { Draft, same } = await import(document.querySelector("script[data-draft]").dataset.draft);

const form = document.querySelector("form[data-motive]");
const part = (name) => form.querySelector(`[data-motive-${name}]`);
const { places, ...options } = JSON.parse(document.getElementById("motive-client").textContent);
const draft = new Draft({ ...options, csrfToken: form.elements.csrfmiddlewaretoken.value });
const fields = Object.keys(JSON.parse(form.elements.base.value) ?? {});
let leaving = false;

// An input named FIELD-NAME holds context[FIELD][NAME], and one named FIELD-ROW-NAME holds context[FIELD][ROW][NAME].
const groups = new Map();
const paths = new Map();
// The value of each input, and the draft's value for it, when the two were last in sync.
const synced = new Map();

const hasFiles = () => Array.from(form.elements).some((input) => input.files?.length);
const unreadable = () => Array.from(form.elements).find((input) => input.validity.badInput); // like 1-2 as a number
const isCheckable = (input) => input.type === "checkbox" || input.type === "radio";
const isSingleCheckbox = (input) => input.type === "checkbox" && !input.hasAttribute("value");
const filled = (value) => [value ?? ""].flat().filter((text) => text !== "");
const valueAt = (tree, path) => path.reduce((node, key) => (node && Object.hasOwn(node, key) ? node[key] : undefined), tree);

/** Rows, and the scripts of widgets, add and remove inputs. */
function findInputs() {
  const before = new Set(groups.keys());
  groups.clear();
  for (const input of form.elements) {
    const field = fields.find((field) => input.name.startsWith(`${field}-`));
    if (!field || input.type === "file" || input.disabled) continue;
    const row = input.closest("[data-motive-row]")?.dataset.motiveRow;
    const parents = row ? [field, row] : [field];
    paths.set(input.name, [...parents, input.name.slice(parents.join("-").length + 1)]);
    groups.set(input.name, [...(groups.get(input.name) ?? []), input]);
  }
  for (const name of groups.keys()) {
    if (!synced.has(name)) synced.set(name, { input: valueOf(name), draft: valueAt(options.snapshot.context, paths.get(name)) });
  }
  return Array.from(before).filter((name) => !groups.has(name));
}

function valueOf(name) {
  const [first] = groups.get(name);
  const values = groups.get(name).flatMap((input) => {
    if (isCheckable(input)) return input.checked ? [input.value] : [];
    return input.selectedOptions ? Array.from(input.selectedOptions, (option) => option.value) : [input.value];
  });
  const several = values.length > 1 || first.type === "select-multiple" || (first.type === "checkbox" && !isSingleCheckbox(first));
  return several ? values : (values.at(-1) ?? "");
}

function show(name, value) {
  const values = [value ?? ""].flat().map(String);
  for (const [index, input] of groups.get(name).entries()) {
    if (isSingleCheckbox(input)) input.checked = !["", "false"].includes(values[0]);
    else if (isCheckable(input)) input.checked = values.includes(input.value);
    else if (input.options) for (const option of input.options) option.selected = values.includes(option.value);
    else if (!groups.get(name).some(isCheckable)) input.value = values[index] ?? "";
  }
}

function save(name, value = valueOf(name)) {
  synced.set(name, { input: value, draft: value });
  draft.edit(paths.get(name), value);
}

/** Saves an input, with the rest of its field and the blank rows above it, so that the draft has what the page shows. */
function saveField(name) {
  const [input] = groups.get(name);
  const own = input.closest("[data-motive-row]");
  for (const row of own ? rowsOf(own.parentElement) : []) {
    storeRow(row);
    if (row === own) break;
  }
  save(name);
  for (const { name } of input.closest(".motive-field")?.querySelectorAll("[name]") ?? []) {
    if (groups.has(name) && draft.get(paths.get(name)) === undefined) save(name);
  }
}

/** Saves the values that raised no input event: initial ones, those set by a widget's script, and choices that are gone. */
function saveAll() {
  for (const name of findInputs()) if (filled(draft.get(paths.get(name))).length) save(name, []);
  const context = draft.context;
  for (const [name, [input]] of groups) {
    const [value, path] = [valueOf(name), paths.get(name)];
    const held = valueAt(context, path);
    const keepsInitial = !input.closest("[data-motive-stored]") && (path.length < 3 || Object.keys(valueAt(context, path.slice(0, 2)) ?? {}).length);
    if (!same(value, synced.get(name).input)) saveField(name);
    else if (held === undefined ? value.length && keepsInitial : !same(filled(value), filled(held))) save(name);
  }
}

const rowsOf = (page) => Array.from(page.querySelectorAll(":scope > [data-motive-row]"));
const rowPath = (row) => [row.parentElement.dataset.motivePage, row.dataset.motiveRow];
const isAdded = (row) => row.querySelector("[name=remove]") !== null;
const storedRows = new WeakSet();

function storeRow(row) {
  if (isAdded(row) && draft.get(rowPath(row)) === undefined) draft.edit(rowPath(row), {});
}

function addRow(page, key) {
  const template = page.querySelector("[data-motive-new-row]");
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll("__prefix__", key));
  const row = template.previousElementSibling;
  findInputs();
  row.dispatchEvent(new CustomEvent("formset:added", { bubbles: true })); // as in Django's admin, for widgets' scripts
  return row;
}

/** Shows the rows that were added elsewhere, or before a reload, and takes away those that were removed. */
function renderRows(context) {
  for (const template of form.querySelectorAll("[data-motive-new-row]")) {
    const page = template.parentElement;
    const stored = context[page.dataset.motivePage] ?? {};
    const seen = options.snapshot.context[page.dataset.motivePage] ?? {};
    const shown = new Set(rowsOf(page).map((row) => row.dataset.motiveRow));
    for (const key of Object.keys(stored)) {
      if (stored[key] && !shown.has(key) && !Object.hasOwn(seen, key) && /^[\w-]+$/.test(key)) addRow(page, key);
    }
    for (const row of rowsOf(page).filter(isAdded)) {
      if (stored[row.dataset.motiveRow]) storedRows.add(row);
      else if (storedRows.has(row)) (row.remove(), findInputs());
    }
    const rows = rowsOf(page);
    for (const [index, row] of rows.entries()) {
      const number = row.querySelector("[data-motive-number]");
      if (number.textContent !== `${index + 1}`) number.textContent = index + 1;
    }
    const add = page.querySelector("[name=add]");
    add.hidden = rows.length >= Number(add.dataset.most);
  }
}

function render() {
  const context = draft.context;
  renderRows(context);
  for (const name of groups.keys()) {
    const value = valueAt(context, paths.get(name));
    if (same(value, synced.get(name).draft)) continue;
    show(name, value);
    synced.set(name, { input: valueOf(name), draft: value });
  }
  const label = part("status");
  let status = draft.status;
  if (status === "saved" && hasFiles()) status = navigator.onLine ? "saving" : "offline";
  if (status === "saved" && unreadable()) status = "conflict";
  const words = [draft.waiting ?? label.getAttribute(`data-${status}`), draft.stored ? "" : label.dataset.unstored];
  const text = words.join(" ").trim();
  if (label.textContent !== text) label.textContent = text; // Setting the same text would make a screen reader repeat it.
  label.dataset.motiveStatus = status;
  renderConflicts();
}

let shownConflicts = [];
function renderConflicts() {
  if (same(shownConflicts, draft.conflicts)) return; // Redrawing could replace a button in the middle of a click.
  shownConflicts = draft.conflicts;
  const boxes = shownConflicts.map((conflict) => {
    const box = part("conflict").content.firstElementChild.cloneNode(true);
    const texts = { ...conflict, place: places[conflict.path.join(".")] ?? conflict.path.join(".") };
    for (const key of ["place", "detail", "mine", "theirs"]) box.querySelector(`[data-${key}]`).textContent = texts[key] ?? "";
    box.addEventListener("click", ({ target }) => target.value && draft.resolve(conflict.path, target.value));
    return box;
  });
  part("conflicts").replaceChildren(...boxes);
}

function renderRefusal({ detail, errors }) {
  const item = (text) => Object.assign(document.createElement("li"), { textContent: text });
  const lines = Object.entries(errors).flatMap(([path, texts]) => texts.map((text) => (places[path] ? `${places[path]}: ${text}` : text)));
  const box = part("problem");
  box.querySelector("p").textContent = detail;
  box.querySelector("ul").replaceChildren(...lines.map(item));
  box.hidden = false;
  box.scrollIntoView({ block: "nearest" });
  for (const list of form.querySelectorAll("[data-motive-errors]")) {
    const texts = errors[list.dataset.motiveErrors] ?? [];
    list.replaceChildren(...texts.map(item));
    for (const input of list.closest(".motive-field")?.querySelectorAll("input, select, textarea") ?? []) input.ariaInvalid = texts.length > 0;
  }
}

const ownInput = () => Object.fromEntries(fields.map((field) => [field, draft.get([field])]));
const rowKeys = (page) => [page.dataset.motivePage, rowsOf(page).map((row) => row.dataset.motiveRow)];

/** Fires against the snapshot that this page shows, since the draft may already have a newer one from another tab. */
function fire(name) {
  const { state, context, commands } = options.snapshot;
  const { effect } = commands.find((command) => command.name === name);
  const seen = effect || !fields.length ? { ...context, ...ownInput() } : undefined;
  draft.fire(name, {}, { effect, state, context: seen }).catch(() => {}); // "settled" shows the refusal
}

/** Sends files, and buttons that are not commands, in an ordinary post, once the queue is empty. */
async function post(button) {
  if (!["discard", "remove"].includes(button?.name) && unreadable()) return void unreadable().reportValidity();
  if (button?.name === "discard") for (const { path } of draft.conflicts) draft.resolve(path, "theirs");
  if ((await draft.flush()) !== "saved" || !navigator.onLine || leaving) return;
  leaving = true;
  if (fields.length) form.elements.base.value = JSON.stringify(Object.fromEntries(fields.map((field) => [field, draft.get([field]) ?? {}])));
  form.elements.rows.value = JSON.stringify(Object.fromEntries(Array.from(form.querySelectorAll("[data-motive-page]"), rowKeys)));
  if (button?.name) form.append(Object.assign(document.createElement("input"), { type: "hidden", name: button.name, value: button.value }));
  form.submit();
}

form.noValidate = true; // The server's messages are shown instead of the browser's.
form.addEventListener("input", ({ target }) => {
  if (!groups.has(target.name)) findInputs();
  if (groups.has(target.name) && !target.validity.badInput) saveField(target.name);
  render();
});
form.addEventListener("change", () => hasFiles() && post());
addEventListener("online", () => hasFiles() && post());
// The second click of a double click may land on the next page's button.
form.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (leaving) return;
  const button = event.submitter;
  if (button?.name === "add") {
    const row = addRow(button.parentElement, `row_${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`);
    rowsOf(button.parentElement).forEach(storeRow);
    return row.querySelector("input:not([type=hidden]), select, textarea")?.focus();
  }
  if (!unreadable()) saveAll();
  if (hasFiles() || unreadable() || button?.name !== "command" || "motivePost" in button.dataset) post(button);
  else fire(button.value);
});
draft.addEventListener("change", render);
draft.addEventListener("settled", ({ detail: { refusal } }) => {
  const moved = !same(draft.snapshot.state, options.snapshot.state);
  const outdated = refusal?.code === "conflict" && !draft.conflicts.length;
  if (refusal && !moved && !outdated) return renderRefusal(refusal);
  leaving = true;
  if (refusal) history.replaceState({ refusal: refusal.detail }, "");
  location.reload();
});
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

if (history.state?.refusal) renderRefusal({ detail: history.state.refusal, errors: {} });
history.replaceState(null, ""); // This also makes a later reload a GET, if this page was the response to a post.
findInputs();
for (const [name, [input]] of groups) {
  if (!isCheckable(input) && input.value && input.value !== (input.defaultValue ?? input.value)) saveField(name); // It was typed before this script ran.
}
render();
