// Keeps the inputs and rows of ChartView's page, and the Draft, the same as each other.

const isCheckable = (input) => input.type === "checkbox" || input.type === "radio";
const isSingleCheckbox = (input) => input.type === "checkbox" && !input.hasAttribute("value");
const filled = (value) => [value ?? ""].flat().filter((text) => text !== "");
const valueAt = (tree, path) => path.reduce((node, key) => (node && Object.hasOwn(node, key) ? node[key] : undefined), tree);

/** The names of all the inputs that an input's field has, such as a date and a time. */
function inputsOfField(input) {
  const { motiveForm: prefix, motiveInputs = "{}" } = input.closest("[data-motive-form]")?.dataset ?? {};
  const fields = Object.values(JSON.parse(motiveInputs)).map((names) => names.map((name) => `${prefix}-${name}`));
  return fields.find((names) => names.includes(input.name)) ?? [];
}

function labelOf(input) {
  const legend = input.closest("[data-motive-form] fieldset")?.querySelector("legend");
  return (legend ?? input.labels?.[0])?.textContent.trim().replace(/[:*]+$/, "");
}

export function connectInputs(form, draft, { fields, once, snapshot, texts }, same) {
  // An input named FIELD-NAME holds context[FIELD][NAME], and one named FIELD-ROW-NAME holds context[FIELD][ROW][NAME].
  const groups = new Map();
  const paths = new Map();
  // The value of each input, and the draft's value for it, when the two were last in sync.
  const synced = new Map();

  /** Rows, and the scripts of widgets, add and remove inputs. */
  function findInputs() {
    const before = new Set(groups.keys());
    groups.clear();
    for (const input of form.elements) {
      const field = fields.find((field) => input.name.startsWith(`${field}-`));
      if (!field || input.type === "file" || input.disabled || once.includes(input.name)) continue;
      const row = input.closest("[data-motive-row]")?.dataset.motiveRow;
      const parents = row ? [field, row] : [field];
      paths.set(input.name, [...parents, input.name.slice(parents.join("-").length + 1)]);
      groups.set(input.name, [...(groups.get(input.name) ?? []), input]);
    }
    for (const name of groups.keys()) {
      if (!synced.has(name)) synced.set(name, { input: valueOf(name), draft: valueAt(snapshot.context, paths.get(name)) });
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
    storeRowsUpTo(input);
    save(name);
    for (const other of inputsOfField(input)) {
      if (groups.has(other) && draft.get(paths.get(other)) === undefined) save(other);
    }
  }

  const isInBlankRow = (context, path) => path.length > 2 && !Object.keys(valueAt(context, path.slice(0, 2)) ?? {}).length;

  /** The inputs that show an initial value which the draft lacks. Those of a model's row and of a blank row need no saving. */
  function unsavedInitial(context = draft.context) {
    const isLacking = (path) => valueAt(context, path) === undefined && !isInBlankRow(context, path);
    return Array.from(groups.keys()).filter((name) => isLacking(paths.get(name)) && valueOf(name).length && !groups.get(name)[0].closest("[data-motive-stored]"));
  }

  /** Saves the values that raised no input event: initial ones, those set by a widget's script, and choices that are gone. */
  function saveAll() {
    for (const name of findInputs()) if (filled(draft.get(paths.get(name))).length) save(name, []);
    const context = draft.context;
    for (const [name, [input]] of groups) {
      const [value, path] = [valueOf(name), paths.get(name)];
      const held = valueAt(context, path);
      // An initial value that is computed anew each time has a hidden twin. Saving it would make a blank row look filled in.
      const keepsInitial = !input.closest("[data-motive-stored]") && !(isInBlankRow(context, path) && form.elements[`initial-${name}`]);
      const differs = held === undefined ? value.length && keepsInitial : !same(filled(value), filled(held));
      if (differs || !same(value, synced.get(name).input)) saveField(name);
    }
  }

  const rowsOf = (page) => Array.from(page.querySelectorAll(":scope > [data-motive-row]"));
  const rowPath = (row) => [row.parentElement.dataset.motivePage, row.dataset.motiveRow];
  const isAdded = (row) => row.querySelector("[name=remove]") !== null;
  const storedRows = new WeakSet();
  const removedRows = new Set();

  function storeRow(row) {
    if (draft.get(rowPath(row)) === undefined) draft.edit(rowPath(row), {});
  }

  function storeRowsUpTo(input) {
    const own = input.closest("[data-motive-row]");
    for (const row of own ? rowsOf(own.parentElement) : []) {
      storeRow(row);
      if (row === own) break;
    }
  }

  function insertRow(page, key) {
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
      const seen = snapshot.context[page.dataset.motivePage] ?? {};
      const shown = new Set(rowsOf(page).map((row) => row.dataset.motiveRow));
      for (const key of Object.keys(stored)) {
        if (stored[key] && !shown.has(key) && (!Object.hasOwn(seen, key) || removedRows.has(key)) && /^[\w-]+$/.test(key)) insertRow(page, key);
      }
      for (const row of rowsOf(page).filter(isAdded)) {
        if (stored[row.dataset.motiveRow]) storedRows.add(row);
        else if (storedRows.has(row)) (row.remove(), removedRows.add(row.dataset.motiveRow), findInputs());
      }
      const rows = rowsOf(page);
      for (const [index, row] of rows.entries()) {
        const number = row.querySelector("[data-motive-number]");
        if (number.textContent !== `${index + 1}`) number.textContent = index + 1;
      }
      const add = page.querySelector("[data-motive-add]");
      add.hidden = rows.length >= Number(add.dataset.most);
    }
  }

  function render() {
    const { context } = draft;
    renderRows(context);
    for (const name of groups.keys()) {
      const value = valueAt(context, paths.get(name));
      if (same(value, synced.get(name).draft)) continue;
      const { selectionStart, selectionEnd } = groups.get(name)[0];
      show(name, value);
      if (groups.get(name)[0] === document.activeElement && typeof selectionStart === "number") {
        document.activeElement.setSelectionRange(selectionStart, selectionEnd);
      }
      synced.set(name, { input: valueOf(name), draft: value });
    }
  }

  /** A stored value in the words of its inputs: the labels of its choices, or the values of a whole row. */
  function inWords(path, value) {
    if (value && typeof value === "object" && !Array.isArray(value)) {
      return filled(Object.entries(value).map(([key, inner]) => inWords([...path, key], inner))).join(", ");
    }
    const own = groups.get(path.join("-")) ?? [];
    if (own.some(isSingleCheckbox)) return ["", "false"].includes(String(value ?? "")) ? texts.no : texts.yes;
    const choices = own.flatMap((input) => (isCheckable(input) ? [input] : Array.from(input.options ?? [])));
    const wordsOf = (choice) => (choice?.labels?.[0] ?? choice)?.textContent.trim();
    return filled(value).map((item) => wordsOf(choices.find((choice) => choice.value === String(item))) || item).join(", ");
  }

  const stored = () => Object.fromEntries(fields.map((field) => [field, draft.get([field])]));

  findInputs();
  for (const [name, [input]] of groups) {
    const isText = !isCheckable(input) && input.type !== "color";
    if (isText && input.value && input.value !== (input.defaultValue ?? input.value)) saveField(name); // It was typed before this script ran.
  }
  form.addEventListener("input", ({ target }) => {
    if (!groups.has(target.name)) findInputs();
    if (!groups.has(target.name) || target.validity.badInput) return;
    saveField(target.name);
    unsavedInitial().forEach(saveField);
  });

  return {
    render,
    saveAll,
    inWords,
    stored,
    hasUnsavedInitial: () => unsavedInitial().length > 0,
    unreadable: () => Array.from(form.elements).find((input) => input.validity.badInput), // like 1-2 as a number
    label: (path) => groups.has(path.join("-")) ? labelOf(groups.get(path.join("-"))[0]) : undefined,

    /** The hidden inputs that tell the server what the page holds. */
    hidden() {
      const base = Object.entries(stored()).map(([field, input]) => [field, input ?? {}]);
      const rows = Array.from(form.querySelectorAll("[data-motive-page]"), (page) => [page.dataset.motivePage, rowsOf(page).map((row) => row.dataset.motiveRow)]);
      return { base: JSON.stringify(Object.fromEntries(base)), rows: JSON.stringify(Object.fromEntries(rows)) };
    },

    addRow(button) {
      const page = button.closest("[data-motive-page]");
      const row = insertRow(page, `row_${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`);
      rowsOf(page).forEach(storeRow);
      row.querySelector("input:not([type=hidden]), select, textarea")?.focus();
    },

    storeRowsUpTo,
  };
}
