// Uploads and removes the files of ChartView's page, one after the other, while the person goes on typing.

const RETRY = 3000; // milliseconds

/** A browser keeps no chosen file for the next page. This tab notes only whose changes were waiting, to tell the person. */
function storePaths(key, paths) {
  try {
    if (paths.length) sessionStorage.setItem(key, JSON.stringify(paths));
    else sessionStorage.removeItem(key);
  } catch {} // Storage may be full or blocked.
}

function storedPaths(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key)) ?? [];
  } catch {
    return [];
  }
}

export class Files {
  /** The paths of the fields whose changes were still waiting when the person last left this draft's page. */
  lost;
  #jobs = []; // each is {name, value, path, mark}: what to post, the path of its input, and what shows that it waits
  #failure = null; // why the first job could not be sent
  #refusal = null; // why the server refused files, since the queue was last empty
  #sending = null;
  #timer;
  #page;
  #draft;
  #inputs;
  #errors;
  #tools;
  #storageKey;

  constructor(page, draft, inputs, errors, tools) {
    this.#page = page;
    this.#draft = draft;
    this.#inputs = inputs;
    this.#errors = errors;
    this.#tools = tools;
    this.#storageKey = `motive:files:${draft.snapshot.ref.slice(0, 8)}`;
    this.lost = storedPaths(this.#storageKey);
    const { texts } = page.shown;
    const messages = Object.fromEntries(this.lost.map((path) => [path, [texts.lost]]));
    if (this.lost.length) errors.show({ detail: texts.conflict, errors: messages });
  }

  /** The person has been told, and has gone on. */
  forgetLost() {
    this.lost = [];
    this.#noteWaiting();
  }

  #noteWaiting() {
    storePaths(this.#storageKey, this.#jobs.map(({ path }) => path.join(".")));
  }

  get isWaiting() {
    return this.#jobs.length > 0;
  }

  get status() {
    return this.isWaiting ? (this.#failure ? "offline" : "saving") : null;
  }

  /** Take the files out of an input, which is then free for more. */
  add(input) {
    this.#inputs.rows.storeUpTo(input);
    for (const file of Array.from(input.files)) this.#queue(input, input.name, file, this.#page.shown.texts.uploading, file.name);
    input.value = "";
  }

  remove(button) {
    if (this.#jobs.some(({ value }) => value === button.value)) return;
    const { motiveForm: prefix } = button.closest("[data-motive-form]").dataset;
    const input = this.#page.form.elements[`${prefix}-${button.value.split(":")[0]}`];
    if (button === document.activeElement) input.focus(); // The button goes with its file.
    this.#queue(input, "detach", button.value, this.#page.shown.texts.removing, button.closest(".motive-file").querySelector("a").textContent);
  }

  /** Wait for the queue. It rejects if a file could not be sent, or was refused. */
  async finish() {
    if (!this.isWaiting) return;
    await this.send();
    if (this.#failure ?? this.#refusal) throw this.#failure ?? this.#refusal;
  }

  /** Wait until the queue is empty, however long that takes. */
  async whenSent() {
    while (this.isWaiting) await this.#jobs.at(-1).done;
  }

  send() {
    clearTimeout(this.#timer);
    this.#sending ??= this.#sendAll().finally(() => (this.#sending = null));
    return this.#sending;
  }

  #queue(input, name, value, words, fileName) {
    const mark = Object.assign(document.createElement("p"), { className: "helptext", textContent: words.replace("%s", () => fileName) });
    input.after(mark);
    if (!this.isWaiting) this.#refusal = null;
    const row = input.closest("[data-motive-row]")?.dataset.motiveRow;
    const parts = input.name.split("-");
    const job = { name, value, mark, path: [parts[0], row, parts.at(-1)].filter(Boolean) };
    job.done = new Promise((resolve) => (job.finish = resolve));
    this.#jobs.push(job);
    this.forgetLost();
    this.#tools.render();
    this.send();
  }

  async #sendAll() {
    const { Refused, redraw, render } = this.#tools;
    while (this.isWaiting && this.#page.form.isConnected) {
      const [job] = this.#jobs;
      try {
        if (this.#failure) await this.#page.load(); // This costs less than sending a file in vain.
        await this.#draft.flush(); // A file's row must be saved first.
        const problem = await this.#post(job).catch(() => this.#page.load().then(() => this.#post(job)));
        if (problem) {
          const errors = { ...this.#refusal?.errors };
          for (const [path, texts] of Object.entries(problem.errors)) errors[path] = [...(errors[path] ?? []), ...texts];
          this.#refusal = new Refused({ ...problem, errors });
          this.#errors.show(this.#refusal, { takesFocus: false }); // The person may be typing.
        }
        await this.#draft.refresh();
      } catch (error) {
        if (!(error instanceof Refused)) throw error;
        this.#failure = error;
        this.#timer = setTimeout(() => this.send(), RETRY);
        return render();
      }
      this.#failure = null;
      this.#draft.acknowledge([job.path.at(-1)]); // The person has made this change themselves.
      await redraw();
      job.mark.remove();
      this.#jobs.shift().finish();
      this.#noteWaiting();
      render();
    }
  }

  /** Gives the server's refusal, if there is one. It throws if the request should be sent again. */
  async #post({ name, value }) {
    const { form, actor } = this.#page;
    const body = new FormData();
    for (const hidden of ["csrfmiddlewaretoken", "ref", "states", "pages"]) body.set(hidden, form.elements[hidden].value);
    for (const entry of Object.entries({ ...this.#inputs.hidden, only_files: "1", [name]: value })) body.set(...entry);
    if (value.name) body.set("file_name", value.name); // Django's parser takes joiners and wide spaces out of the file's own.
    const headers = { "Motive-Actor": encodeURIComponent(actor) };
    // A file that was deleted from the disk would fail like a lost connection, for ever.
    const isReadable = typeof value === "string" || (await value.slice(0, 1).arrayBuffer().catch(() => false));
    if (!isReadable) return { code: "unreadable", errors: {} };
    const response = await fetch(location.href, { method: "POST", body, headers, redirect: "manual" }).catch(() => null);
    if (response?.status === 204) return null;
    const problem = await response?.json().catch(() => null);
    if (problem?.code) return problem;
    if (response?.status === 413) return { code: "too-large", errors: {} }; // A proxy refused it.
    throw new this.#tools.Refused({ code: "offline" });
  }
}
