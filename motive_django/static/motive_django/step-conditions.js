// Shows and hides the fields of a page's `ask_if`. It needs no API, and finds inputs by their names in any markup.

const CONTROLS = "input[name], select[name], textarea[name]";
const WIDGETS = ".select2, .tox, .ck, .cke"; // They stand right after the input that they hide.
const EVERY = 250; // milliseconds; a widget's script may set a value and fire no event

/** What the server would read. It writes the state of a single box, and yes or no, as Python does. */
function chosen(inputs) {
  const values = inputs.flatMap((input) => {
    if (input.type === "checkbox" && !input.hasAttribute("value")) return [input.checked ? "True" : "False"];
    if (input.type === "checkbox" || input.type === "radio") return input.checked ? [input.value] : [];
    return input.selectedOptions ? Array.from(input.selectedOptions, (option) => option.value) : [input.value.trim()];
  });
  return values.length ? values.flatMap((value) => [value, { true: "True", false: "False" }[value]]) : [""];
}

/** The largest elements that hold a field's inputs, labels, help and errors, and no other field's input. */
function elementsOf(form, inputs, others) {
  const outermost = (element) => {
    const { parentElement: parent } = element;
    return parent === form || others.some((other) => parent.contains(other)) ? element : outermost(parent);
  };
  const ids = inputs.flatMap((input) => (input.getAttribute("aria-describedby") ?? "").split(" "));
  const described = ids.map((id) => document.getElementById(id));
  const labels = inputs.flatMap((input) => Array.from(input.labels ?? []));
  const widgets = inputs.map((input) => input.nextElementSibling).filter((next) => next?.matches(WIDGETS));
  return [...inputs, ...widgets, ...labels, ...described].filter((element) => form.contains(element)).map(outermost);
}

function update(form, conditions) {
  const { motiveForm: prefix, motiveInputs, motiveInvalid = "" } = form.dataset;
  const names = JSON.parse(motiveInputs);
  const controls = Array.from(form.querySelectorAll(CONTROLS));
  const inputsOf = (field) => controls.filter(({ name }) => [field, ...(names[field] ?? [])].some((own) => name === `${prefix}-${own}`));
  const unasked = new Set();
  const invalid = new Set(motiveInvalid.split(" "));
  for (const [field, needed] of conditions) {
    const isMet = ([other, options]) => !unasked.has(other) && chosen(inputsOf(other)).some((value) => options.includes(value));
    const isAsked = Object.entries(needed).every(isMet);
    if (!isAsked) unasked.add(field);
    // An error on a field that is not asked comes from the form's `clean()`, and must be seen.
    if (isAsked) invalid.delete(field);
    const isShown = isAsked || invalid.has(field);
    const inputs = inputsOf(field);
    const others = controls.filter((control) => control.type !== "hidden" && !inputs.includes(control));
    for (const element of elementsOf(form, inputs, others)) element.toggleAttribute("data-motive-unasked", !isShown);
  }
  if (motiveInvalid) form.dataset.motiveInvalid = Array.from(invalid).join(" ");
}

function updateAll() {
  for (const page of document.querySelectorAll("[data-motive-ask-if]")) {
    const conditions = JSON.parse(page.dataset.motiveAskIf);
    for (const form of page.querySelectorAll("[data-motive-form]")) update(form, conditions);
  }
}

for (const name of ["input", "change", "formset:added"]) document.addEventListener(name, updateAll);
setInterval(updateAll, EVERY);
updateAll();
