// Connects the form on ChartView's page to a Draft. Without this script, the browser posts the form as usual.

const { Draft, same } = await import(document.querySelector("script[data-draft]").dataset.draft);

const form = document.querySelector("form[data-motive]");
const part = (name) => form.querySelector(`[data-motive-${name}]`);
const { places, ...options } = JSON.parse(document.getElementById("motive-client").textContent);
const draft = new Draft({ ...options, csrfToken: form.elements.csrfmiddlewaretoken.value });
const fields = Object.keys(JSON.parse(form.elements.base.value) ?? {});
let leaving = false;

// An input named FIELD-NAME holds context[FIELD][NAME].
const groups = new Map();
for (const input of form.elements) {
  if (input.type !== "file" && fields.some((field) => input.name.startsWith(`${field}-`))) {
    groups.set(input.name, [...(groups.get(input.name) ?? []), input]);
  }
}
const pathOf = (name) => name.split(/-(.*)/s, 2);
const hasFiles = () => Array.from(form.elements).some((input) => input.files?.length);
const isCheckable = (input) => input.type === "checkbox" || input.type === "radio";
const isSingleCheckbox = (input) => input.type === "checkbox" && !input.hasAttribute("value");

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
  for (const input of groups.get(name)) {
    if (isSingleCheckbox(input)) input.checked = !["", "false"].includes(values[0]);
    else if (isCheckable(input)) input.checked = values.includes(input.value);
    else if (input.options) for (const option of input.options) option.selected = values.includes(option.value);
    else input.value = values[0] ?? "";
  }
}

// The value of each input, and the draft's value for it, when the two were last in sync.
const synced = new Map(Array.from(groups.keys(), (name) => [name, { input: valueOf(name), draft: draft.get(pathOf(name)) }]));

function save(name) {
  const value = valueOf(name);
  synced.set(name, { input: value, draft: value });
  draft.edit(pathOf(name), value);
}

/** Saves the values that raised no input event: a form's initial values, and those set by a widget's own script. */
function saveAll() {
  for (const name of groups.keys()) {
    const value = valueOf(name);
    if (!same(value, synced.get(name).input) || (value.length && draft.get(pathOf(name)) === undefined)) save(name);
  }
}

function render() {
  for (const name of groups.keys()) {
    const value = draft.get(pathOf(name));
    if (same(value, synced.get(name).draft)) continue;
    show(name, value);
    synced.set(name, { input: valueOf(name), draft: value });
  }
  const label = part("status");
  const status = draft.status === "saved" && hasFiles() ? (navigator.onLine ? "saving" : "offline") : draft.status;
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
    for (const input of list.parentElement.querySelectorAll("input, select, textarea")) input.ariaInvalid = texts.length > 0;
  }
}

const ownInput = () => Object.fromEntries(fields.map((field) => [field, draft.get([field])]));

/** Fires against the snapshot that this page shows, since the draft may already have a newer one from another tab. */
function fire(name) {
  const { state, context, commands } = options.snapshot;
  const { effect } = commands.find((command) => command.name === name);
  const seen = effect || !fields.length ? { ...context, ...ownInput() } : undefined;
  draft.fire(name, {}, { effect, state, context: seen }).catch(() => {}); // "settled" shows the refusal
}

/** Sends files, and buttons that are not commands, in an ordinary post, once the queue is empty. */
async function post(button) {
  if (button?.name === "discard") for (const { path } of draft.conflicts) draft.resolve(path, "theirs");
  if ((await draft.flush()) !== "saved" || !navigator.onLine || leaving) return;
  leaving = true;
  if (fields.length) form.elements.base.value = JSON.stringify(ownInput());
  if (button?.name) form.append(Object.assign(document.createElement("input"), { type: "hidden", name: button.name, value: button.value }));
  form.submit();
}

form.addEventListener("input", ({ target }) => groups.has(target.name) && save(target.name));
form.addEventListener("change", () => hasFiles() && post());
addEventListener("online", () => hasFiles() && post());
// The second click of a double click may land on the next page's button.
form.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (leaving) return;
  saveAll();
  if (hasFiles() || event.submitter?.name !== "command") post(event.submitter);
  else fire(event.submitter.value);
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
for (const [name, [input]] of groups) {
  if (!isCheckable(input) && input.value && input.value !== (input.defaultValue ?? input.value)) save(name); // It was typed before this script ran.
}
render();
