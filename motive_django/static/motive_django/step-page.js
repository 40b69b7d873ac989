// The parts of ChartView's page that the server draws. They are kept current by loading the page again in the background.

const TIMEOUT = 60_000;
const HELP_TEXTS = ".motive-form [id$=_helptext]:not(:has([data-motive-live]))"; // Django gives them these ids.
const PARTS = `[data-motive-live], ${HELP_TEXTS}`;
const ANSWERS = "[data-motive-answer] :is(input, select, textarea)"; // the inputs of commands' forms
const NOT_CONTENT = `${PARTS}, [data-motive-page], [data-motive-answer] :is(.errorlist, [id*=_error], textarea), [data-motive-problem],
  [data-motive-conflicts], [data-motive-news], .motive-status, script, style, noscript`;

const isCheckable = (input) => input.type === "checkbox" || input.type === "radio";
const partsOf = (root) => new Map(Array.from(root.querySelectorAll(PARTS), (part) => [part.dataset.motiveLive ?? part.id, part]));

/** The text of the commands' forms, and what the project's template has put around the parts. It may show the draft too. */
function textAround(root) {
  const body = document.implementation.createHTMLDocument().importNode(root.body, true);
  for (const element of body.querySelectorAll(NOT_CONTENT)) element.remove();
  return body.textContent.replace(/\s+/g, " ").trim();
}

export class Page {
  /** It is behind the server in a way that only a new page can show. */
  isOutdated = false;
  hasAnswer = false;
  #wasTypedOn = false;
  #drawn = new Map(Array.from(partsOf(document), ([name, part]) => [name, part.innerHTML]));
  #around = textAround(document);
  #hinted; // the draft's `changes` when the page was last drawn
  #latest;
  #headers;
  #tools;

  constructor(form, options, tools) {
    this.form = form;
    this.shown = this.#latest = options;
    this.actor = options.actor;
    this.#headers = options.headers;
    this.#tools = tools;
    const { motive = {}, ...others } = history.state ?? {};
    this.carried = motive; // from before the script reloaded the page
    history.replaceState(others, ""); // This also makes a later reload a GET, if this page was the response to a post.
    form.addEventListener("input", () => (this.#wasTypedOn = true));
    for (const input of document.querySelectorAll(ANSWERS)) {
      input.addEventListener("input", () => (this.hasAnswer = true));
      const kept = motive.answers?.find(({ name, value }) => name === input.name && (!isCheckable(input) || value === input.value));
      if (kept) Object.assign(input, isCheckable(input) ? { checked: kept.checked } : { value: kept.value });
      this.hasAnswer ||= Boolean(kept);
    }
  }

  get isInUse() {
    return this.#wasTypedOn || this.hasAnswer || document.activeElement?.matches("textarea, select, input:not([type=submit])");
  }

  get stateLabel() {
    return this.#latest.stateLabel;
  }

  /** The checks and the context that it shows, without what the person can change on it. */
  get content() {
    const { snapshot, fields, files } = this.shown;
    return [snapshot.checks, Object.fromEntries(Object.entries(snapshot.context).filter(([name]) => !fields.includes(name) && !files.includes(name)))];
  }

  /** Whether a snapshot differs from the one that was drawn, other than in the inputs, which follow the draft themselves. */
  isBehind(snapshot) {
    const blanks = Object.fromEntries(this.shown.fields.map((field) => [field, null]));
    const drawnFrom = ({ state, position, hold, checks, context, commands }) => ({
      state, position, hold, checks, context: { ...context, ...blanks }, allowed: commands.map(({ code }) => code !== "forbidden"),
    });
    return !this.#tools.same(drawnFrom(snapshot), drawnFrom(this.#latest.snapshot));
  }

  /** Whether the notes on what an input means, when it was typed in another language or time zone, may be out of date. */
  hasOldHints({ snapshot, changes }) {
    if (snapshot.token === this.#latest.snapshot.token) return false;
    const hasChanged = ([field]) => this.shown.fields.includes(field) && !this.#tools.same(snapshot.context[field], this.#latest.snapshot.context[field]);
    return (changes !== this.#hinted && changes.some(hasChanged)) || this.form.querySelector("[data-motive-hint]") !== null;
  }

  async headers(renew) {
    if (renew) await this.load().catch(() => {});
    return { ...this.#headers, [this.shown.csrfHeader]: this.form.elements.csrfmiddlewaretoken.value };
  }

  /** Fetch the page, and take its credentials. It is refused unless it is this draft's page for this person. */
  async load(url = new URL(location.href)) {
    const refusal = (code) => new this.#tools.Refused({ code });
    let response, text;
    try {
      response = await fetch(url, { headers: { "Motive-Redraw": "1" }, redirect: "manual", signal: AbortSignal.timeout(TIMEOUT) });
      text = await response.text();
    } catch {
      throw refusal("offline");
    }
    const root = new DOMParser().parseFromString(text, "text/html");
    const options = JSON.parse(root.querySelector("motive-step script")?.textContent ?? "null");
    if (!options) throw refusal({ 0: "unauthenticated", 403: "unauthenticated", 404: "not-found" }[response.status] ?? "offline");
    const hasLoggedIn = this.actor.startsWith("visitor:") && options.actor === options.snapshot.owner;
    if (options.actor !== this.actor && !hasLoggedIn) throw refusal("unauthenticated");
    if (options.snapshot.ref !== this.shown.snapshot.ref) throw refusal("not-found");
    this.actor = options.actor;
    this.#headers["Motive-Page"] = options.headers["Motive-Page"]; // The language stays that in which the inputs were drawn.
    this.#copyHidden(root, ["csrfmiddlewaretoken", "actor"]);
    return { root, options, url };
  }

  /** If someone else has moved the draft on, a person who is at work on a form stays there for as long as it is editable. */
  async loadSameForms(isInUse) {
    const fresh = await this.load();
    if (!isInUse || !this.shown.page || this.#tools.same(fresh.options.fields, this.shown.fields)) return fresh;
    const url = new URL(location.href);
    url.searchParams.set("page", this.shown.page);
    return this.load(url);
  }

  draw({ root, options, url }, isAgreedTo, changes) {
    const { same } = this.#tools;
    const layout = ({ fields, answers, snapshot }) => [fields, answers, fields.length || snapshot.state];
    [this.#latest, this.#hinted] = [options, changes];
    const hasSameLayout = same(layout(options), layout(this.shown));
    this.isOutdated = !hasSameLayout || (isAgreedTo && textAround(root) !== this.#around);
    if (!hasSameLayout) return;
    this.shown = options;
    const parts = partsOf(document);
    for (const [name, { innerHTML, childNodes }] of partsOf(root)) {
      if (!parts.has(name) || innerHTML === this.#drawn.get(name)) continue;
      this.#drawn.set(name, innerHTML);
      const [part, focused] = [parts.get(name), document.activeElement];
      const hadFocus = part.contains(focused);
      part.replaceChildren(...childNodes);
      if (hadFocus) Array.from(part.querySelectorAll("a, button")).find((twin) => twin.isEqualNode(focused))?.focus();
    }
    this.#copyHidden(root, ["states", "pages", "content", "checks"]);
    if (!options.isOtherPage) url.searchParams.delete("page");
    history.replaceState(history.state, "", url);
  }

  /** Load the page again. It gets what is `carried`, and what was typed into the forms of commands. */
  reload(carried) {
    const inputs = this.hasAnswer ? document.querySelectorAll(ANSWERS) : [];
    const answers = Array.from(inputs, ({ name, value, checked }) => ({ name, value, checked }));
    history.replaceState({ ...history.state, motive: { ...carried, answers } }, "");
    location.reload();
  }

  #copyHidden(root, names) {
    for (const name of names) {
      const selector = `:is(form[data-motive], form[data-motive-command]) > input[name=${name}]`;
      for (const input of document.querySelectorAll(selector)) input.value = root.querySelector(selector).value;
    }
  }
}
