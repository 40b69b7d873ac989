// Connects ChartView's page to a Draft: its buttons, its status, and its problems. Without this script, the browser
// posts the form as usual.

const POSTS_WITHIN = 30_000; // milliseconds from a click to its post, which may be a payment
const REDRAW_AGAIN = 1500;

async function start(element, signal) {
  const options = JSON.parse(element.querySelector("script").textContent);
  const modules = await Promise.all(options.modules.map((url) => import(url)));
  const { Draft, Refused, same, connectInputs, Files, Page } = Object.assign({}, ...modules);
  if (signal.aborted) return;

  const { url, actor, snapshot, csrfHeader, texts } = options;
  const form = document.querySelector("form[data-motive]");
  const part = (name) => form.querySelector(`[data-motive-${name}]`);
  const on = (target, name, listener, capture) => target.addEventListener(name, listener, { signal, capture });
  const page = new Page(form, options, { Refused, same });
  let isLeaving = false;
  let goesToLogin = false;
  let isPressed = false;
  let isAsFired = false; // Nothing has been typed since this page fired a command.
  let redrawing = null;
  let shownConflicts = [];
  let hasChanged = Boolean(page.carried.hasChanged); // by someone else, just before this page was loaded

  // This comes before the Draft's own listener, which it stops when the script itself leaves the page.
  on(window, "beforeunload", (event) => (files.isWaiting ? event.preventDefault() : (isLeaving || goesToLogin) && event.stopImmediatePropagation()));
  const draft = new Draft({ url, actor, snapshot, csrfHeader, live: true, headers: ({ renew }) => page.headers(renew) });
  // A post holds only so many inputs, so the server has locked the other rows. The script has no such limit.
  for (const button of form.querySelectorAll("button[name=show]")) (button.closest("fieldset").disabled = false), button.remove();
  form.elements.locked.value = "";
  const inputs = connectInputs(form, draft, options, same);
  const files = new Files(page, draft, inputs, { Refused, redraw, render, showProblem });

  const commandOf = (name) => page.shown.snapshot.commands.find((command) => command.name === name);
  const isAgreement = (name) => commandOf(name)?.effect || !options.fields.length;
  const hasAgreement = () => Array.from(document.querySelectorAll("button[name=command]")).some(({ value }) => isAgreement(value));
  const hasNews = () => hasChanged || page.isOutdated || draft.changes.length > 0;
  const isPaying = () => draft.firing.some((name) => commandOf(name)?.effect);
  const isBusy = () => isLeaving || isPressed || isPaying() || draft.status === "gone";
  const fileInputs = () => form.querySelectorAll("[data-motive-page] input[type=file]");
  const setText = (node, text) => node.textContent === text || (node.textContent = text); // A screen reader would repeat it.

  // What the page says

  function render() {
    inputs.render();
    renderStatus();
    renderConflicts();
    const hasMoved = draft.changes.some((path) => !path.length);
    part("news").hidden = isLeaving || !(page.isOutdated || hasMoved || (hasNews() && hasAgreement()));
    setText(part("news-state"), hasMoved ? page.stateLabel : "");
    part("news-outdated").hidden = !page.isOutdated;
    part("news-current").hidden = page.isOutdated;
    part("news-state").parentElement.hidden = !hasMoved;
    for (const button of document.querySelectorAll(":is([data-motive], [data-motive-command]) button:not([type=button])")) {
      button.ariaDisabled = isBusy() ? "true" : null;
    }
    for (const input of fileInputs()) input.inert = isLeaving;
    if (!redrawing && (page.isBehind(draft.snapshot) || page.hasOldHints(draft)) && !isLeaving && !draft.firing.length) redraw();
  }

  function renderStatus() {
    let { status } = draft;
    if (status === "saved") status = files.status ?? (inputs.unreadable() ? "conflict" : isLeaving || isPressed ? "saving" : "saved");
    let text = draft.waiting ?? texts[status];
    if (isPaying() && ["saving", "offline"].includes(status)) text = status === "saving" ? texts.paying : texts.unanswered;
    if (status === "saved" && (!options.fields.length || page.hasAnswer || inputs.hasUnsavedInitial())) text = ""; // A command's form is not saved.
    setText(part("status"), [text, draft.stored ? "" : texts.unstored].join(" ").trim());
    part("status").dataset.motiveStatus = status;
    part("login").hidden = status !== "signed-out";
    goesToLogin &&= status === "signed-out";
  }

  function renderConflicts() {
    if (shownConflicts === draft.conflicts) return; // Redrawing could replace a button in the middle of a click.
    shownConflicts = draft.conflicts;
    const boxes = shownConflicts.map(({ path, mine, theirs, code, detail, errors }) => {
      const box = part("conflict").content.firstElementChild.cloneNode(true);
      const words = {
        place: page.shown.places[path.join(".")] ?? inputs.label(path) ?? page.shown.places[path[0]] ?? path.join("."),
        detail: code === "conflict" ? texts.both : [detail, ...Object.values(errors).flat()].join(" "),
        mine: inputs.inWords(path, mine),
        theirs: inputs.inWords(path, theirs),
      };
      for (const [key, text] of Object.entries(words)) box.querySelector(`[data-${key}]`).textContent = text;
      for (const button of box.querySelectorAll("button")) button.addEventListener("click", () => draft.resolve(path, button.value));
      return box;
    });
    part("conflicts").replaceChildren(...boxes);
  }

  /** Show a refusal in place of the last one. With none, the last one is cleared. */
  function showProblem({ code, detail = "", errors = {} } = {}) {
    const item = (text) => Object.assign(document.createElement("li"), { textContent: text });
    const { places } = page.shown;
    const lines = Object.entries(errors).flatMap(([path, all]) => all.map((text) => (places[path] ? `${places[path]}: ${text}` : text)));
    const ours = code === "conflict" && draft.conflicts.length ? texts.conflict : texts.refusals[code];
    const box = part("problem");
    box.querySelector("p").textContent = (!lines.length && ours) || detail;
    box.querySelector("ul").replaceChildren(...lines.map(item));
    box.hidden = !code && !detail;
    if (!box.hidden) box.scrollIntoView({ block: "nearest" });
  }

  async function reload(carried) {
    isLeaving = true;
    render();
    await files.whenSent();
    page.reload(carried);
  }

  /** Bring the parts that the server draws up to date. If that takes a new page, it is loaded unless this one is in use. */
  function redraw() {
    const isInUse = () => page.isInUse || files.isWaiting || draft.conflicts.length > 0;
    const work = async () => {
      const drawnChanges = draft.changes;
      const fresh = await page.loadSameForms(isInUse());
      if (fresh.options.snapshot.token !== draft.snapshot.token) await draft.refresh(); // Nothing is shown unannounced.
      if (isLeaving || signal.aborted || draft.firing.length) return;
      page.draw(fresh, hasAgreement(), drawnChanges);
      if (page.isOutdated && !isInUse()) reload({ hasChanged: hasChanged || draft.changes.length > 0 });
    };
    const pause = () => new Promise((resolve) => setTimeout(resolve, REDRAW_AGAIN));
    const own = Promise.resolve(redrawing).then(work).catch((error) => (error instanceof Refused || reportError(error), pause()));
    redrawing = own;
    return own.then(() => {
      if (redrawing === own) redrawing = null;
      if (!signal.aborted) render();
    });
  }

  // What the person does

  async function press(target, button) {
    const name = button?.name;
    if (isBusy()) return;
    if (name === "add") return inputs.addRow(button);
    showProblem();
    if (name === "detach") return files.remove(button);
    if (!inputs.unreadable()) inputs.saveAll();
    else if (!["discard", "remove"].includes(name)) return void inputs.unreadable().reportValidity();
    // The page can be drawn again while the button waits, even with a total that the person's own edit has changed.
    const [{ state }, content] = [page.shown.snapshot, page.content];
    const isUnseen = () => hasNews() || !same(content, page.content);
    const requireSeen = () => {
      if (name !== "command") return;
      if (!same(state, page.shown.snapshot.state) || (isAgreement(button.value) && isUnseen())) throw new Refused({ code: "conflict" });
    };
    isPressed = true;
    render();
    try {
      requireSeen();
      if (name !== "discard") await files.finish();
      requireSeen();
      if (name === "command" && !("motivePost" in button.dataset)) fire(button.value);
      else await post(target, button, requireSeen);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (name || error.code !== "offline") showProblem(error); // After Save, the status says that it will be sent later.
    } finally {
      isPressed = false;
      render();
    }
  }

  /** Fire against what this page shows, since the draft may already have a newer snapshot. */
  function fire(name) {
    const { state, context, checks = 0 } = page.shown.snapshot;
    isAsFired = true;
    const seen = isAgreement(name) ? { context: { ...context, ...inputs.stored() }, checks } : {};
    draft.fire(name, {}, { effect: commandOf(name).effect, state, ...seen }).catch(() => {}); // "settled" shows the refusal
  }

  /** Only the server knows how the project draws an error, so it is asked for the page with these. */
  async function drawErrors({ code, detail, errors }) {
    isPressed = true;
    try {
      await post(form, { name: "refusal", value: JSON.stringify({ detail, errors }) }, () => {});
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      showProblem({ code, detail, errors });
    } finally {
      isPressed = false;
      render();
    }
  }

  /** Send a button in an ordinary post, now or never. */
  async function post(target, button, requireSeen) {
    const clicked = Date.now();
    await page.load(); // This checks the connection and the session, and renews the CSRF token.
    await draft.refresh();
    if (button?.name !== "discard") await files.finish();
    const isDropped = (path) => button?.name === "discard" || (button?.name === "remove" && `${path.join(".")}.`.startsWith(`${button.value}.`));
    for (const { path } of draft.conflicts) if (isDropped(path)) draft.resolve(path, "theirs");
    const status = await draft.flush();
    if (draft.waiting) throw new Refused({ code: "parked", detail: draft.waiting });
    if (status !== "saved") throw new Refused({ code: status === "conflict" ? status : "offline" });
    if (Date.now() - clicked > POSTS_WITHIN) throw new Refused({ code: "offline" });
    requireSeen();
    if (isLeaving) return;
    isLeaving = true;
    for (const [name, value] of Object.entries(inputs.hidden())) target.elements[name].value = value;
    if (options.maxInputs && Array.from(new FormData(target)).length >= options.maxInputs) {
      target.elements.locked.value = "*"; // All of them are saved.
      for (const row of target.querySelectorAll("[data-motive-row]")) row.disabled = true;
    }
    if (button?.name) target.append(Object.assign(document.createElement("input"), { type: "hidden", name: button.name, value: button.value }));
    target.submit();
  }

  for (const target of document.querySelectorAll("form[data-motive], form[data-motive-command]")) {
    on(target, "submit", (event) => (event.preventDefault(), press(target, event.submitter)));
    on(target, "input", () => ((isAsFired = false), render()));
    // The second click of a double click may land on the next page's button.
    on(target, "click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
  }
  on(form, "change", ({ target }) => {
    if (!target.files?.length || !target.closest("[data-motive-page]")) return;
    if (!files.isWaiting) showProblem();
    files.add(target);
  });
  on(part("news-outdated").querySelector("button"), "click", () => reload());
  on(part("news-current").querySelector("button"), "click", () => {
    if (page.isBehind(draft.snapshot)) return; // It has not been drawn yet.
    hasChanged = false;
    showProblem();
    draft.acknowledge();
  });
  on(part("login"), "click", () => (goesToLogin = draft.stored)); // What is unsent waits in the browser, so it need not ask.
  // A link waits for the save that is under way, so that the browser need not ask before leaving.
  on(document, "click", (event) => {
    const link = event.target.closest?.("a[href]");
    if (!link || !event.isTrusted || draft.status !== "saving" || event.ctrlKey || event.metaKey || event.shiftKey || link.target) return;
    event.preventDefault();
    event.stopPropagation();
    Promise.race([draft.flush(), new Promise((resolve) => setTimeout(resolve, REDRAW_AGAIN))]).then(() => link.click());
  }, true);
  on(window, "online", () => files.send());
  on(window, "pageshow", ({ persisted }) => persisted && reload());
  on(draft, "change", render);
  on(draft, "settled", ({ detail: { refusal } }) => {
    const { state, token } = page.shown.snapshot;
    const hasMoved = refusal ? refusal.code === "conflict" && !same(draft.snapshot.state, state) : draft.snapshot.token !== token;
    if (hasMoved) reload({ problem: refusal && { code: refusal.code, detail: refusal.detail } });
    else if (refusal?.code === "invalid-input" && isAsFired && options.fields.length) drawErrors(refusal);
    else if (refusal) showProblem(refusal);
    if (!hasMoved && refusal?.code === "conflict") redraw(); // A model's row may have changed, which the draft does not tell.
  });
  signal.addEventListener("abort", () => draft.close());

  form.noValidate = true; // The server's messages are shown instead of the browser's.
  if (page.carried.problem) showProblem(page.carried.problem);
  for (const input of fileInputs()) if (input.files.length) files.add(input);
  render();
}

// A module runs once in a document, but htmx and Turbo put one page after another into it.
class Step extends HTMLElement {
  connectedCallback() {
    this.stopping = new AbortController();
    start(this, this.stopping.signal);
  }

  disconnectedCallback() {
    this.stopping.abort();
  }
}
if (!customElements.get("motive-step")) customElements.define("motive-step", Step);
