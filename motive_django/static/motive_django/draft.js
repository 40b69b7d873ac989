// The browser's client for one instance. It queues edits and commands in localStorage, so they survive a reload or a lost connection.

const FORMAT = "motive:1:"; // A queue stored in another format is left for the code that wrote it.
const BUSY_CODES = ["effect-in-progress", "delivery-failed", "version-mismatch", "parked", "quarantined"];
const MAX_WAIT = 30_000;
const TIMEOUT = 60_000;
const MAX_SERVER_ERRORS = 5; // A command counts as refused after this many responses with status 500.

/** The server refused a request. `code`, `detail` and `errors` say why. */
export class Refused extends Error {
  constructor({ code, detail = "", errors = {} }) {
    super(detail || code);
    Object.assign(this, { code, detail, errors });
  }
}

/** Thrown when a request should be sent again later. Its message is the status to show until then. */
class RetryLater extends Error {}

const randomId = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(36)).join("-");
const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const sorted = (_, value) => (isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value);
export const same = (one, other) => JSON.stringify(one, sorted) === JSON.stringify(other, sorted);
const pathOf = (path) => (typeof path === "string" ? path.split(".") : path);
const overlap = (one, other) => one.every((key, index) => index >= other.length || key === other[index]);
const read = (tree, path) => path.reduce((node, key) => (isObject(node) && Object.hasOwn(node, key) ? node[key] : undefined), tree);

function put(tree, [key, ...rest], value) {
  return { ...(isObject(tree) ? tree : {}), [key]: rest.length ? put(read(tree, [key]), rest, value) : value };
}

export class Draft extends EventTarget {
  /** False while the browser's storage is full or blocked. Unsent changes are then kept only in this page. */
  stored = true;
  /** The server's reason while the instance is busy, for example with a payment. */
  waiting = null;
  #queue = []; // edits {path, value, base, sent, refusal} and commands {event, data, effect, id, state, context, token}
  #promises = new Map();
  #watched = new Set();
  #retryStatus = null;
  #failures = 0;
  #serverErrors = 0;
  #running = null;
  #timer;
  #options;
  #prefix;
  #key;

  constructor({ url, actor, snapshot, csrfToken = "", csrfCookie = "csrftoken", headers = {}, delay = 500 }) {
    super();
    if (!url || !actor || !snapshot) throw new TypeError("A Draft needs a url, an actor and a snapshot.");
    this.snapshot = snapshot;
    this.#options = { url, actor, csrfToken, csrfCookie, headers, delay };
    this.#prefix = FORMAT + JSON.stringify([actor, snapshot.ref]);
    // Each page writes only its own key, and holds a lock of that name for as long as it is open.
    this.#key = this.#prefix + randomId();
    navigator.locks?.request(this.#key, () => new Promise(() => {})).catch(() => {});
    this.#store();
    this.#withStorage((storage) => Object.keys(storage).forEach((key) => this.#takeOverQueue(key)));
    addEventListener("storage", ({ key }) => navigator.locks && key && this.#takeOverQueue(key));
    addEventListener("online", () => this.flush());
    document.addEventListener("visibilitychange", () => this.flush());
    addEventListener("beforeunload", (event) => !this.stored && this.#queue.length && event.preventDefault());
  }

  /** "saved", "saving", "offline", "conflict" or "signed-out". */
  get status() {
    if (!this.#queue.length) return "saved";
    return this.#retryStatus ?? (this.#queue.some((item) => item.refusal) ? "conflict" : "saving");
  }

  /** The server's context, with the unsent edits on top. */
  get context() {
    return this.#queue.reduce((tree, item) => (item.path ? put(tree, item.path, item.value) : tree), this.snapshot.context);
  }

  /** The edits that the server refused. Each is kept until `resolve` is called for it. */
  get conflicts() {
    const refused = this.#queue.filter((item) => item.refusal);
    return refused.map(({ path, value, refusal }) => ({ path, mine: value, theirs: read(this.snapshot.context, path), ...refusal }));
  }

  get(path) {
    return read(this.context, pathOf(path));
  }

  edit(path, value) {
    path = pathOf(path);
    const base = this.get(path);
    if (same(base, value)) return;
    value = JSON.parse(JSON.stringify(value));
    const last = this.#queue.findLast((item) => !item.path || overlap(item.path, path));
    // An edit that may have arrived is sent again as it was, or the next edit would conflict with it.
    if (last && same(last.path, path) && !last.sent) {
      last.value = value;
      if (last.refusal?.code !== "conflict") last.refusal = null; // The server may accept the new value.
    } else {
      this.#queue.push({ path, value, base });
    }
    this.#changed();
    this.#schedule(this.#options.delay);
  }

  resolve(path, keep) {
    const item = this.#queue.find((item) => item.refusal && same(item.path, pathOf(path)));
    if (!item) return;
    if (keep === "mine") Object.assign(item, { base: read(this.snapshot.context, item.path), refusal: null });
    else this.#remove([item]);
    this.#changed();
    this.flush();
  }

  /** Fire a command after the edits before it. Resolves to the snapshot, or rejects with `Refused`. */
  fire(event, data = {}, { effect, state, context } = {}) {
    effect ??= this.snapshot.commands?.find((one) => one.name === event)?.effect;
    let item = this.#queue.at(-1);
    if (item?.event !== event || !same(item.data, data)) { // Otherwise it is a double click.
      state ??= this.#queue.some((item) => item.event) ? null : this.snapshot.state;
      context ??= effect ? this.context : null;
      item = { event, data, effect, id: randomId(), state, context };
      this.#queue.push(item);
      this.#changed();
    }
    if (!this.#promises.has(item.id)) {
      const pending = {};
      pending.promise = new Promise((resolve, reject) => Object.assign(pending, { resolve, reject }));
      this.#promises.set(item.id, pending);
    }
    this.flush();
    return this.#promises.get(item.id).promise;
  }

  /** Send the queue now. Resolves to the status once nothing more can be sent. */
  flush() {
    clearTimeout(this.#timer);
    this.#running ??= Promise.resolve().then(() => this.#sendAll());
    return this.#running;
  }

  async #sendAll() {
    try {
      while (await this.#sendNext()) this.#changed();
      this.#retryStatus = null;
      this.#failures = 0;
    } catch (error) {
      if (!(error instanceof RetryLater)) throw error;
      this.#retryStatus = error.message;
      this.#schedule(Math.min(MAX_WAIT, 500 * 2 ** this.#failures++) * (0.5 + Math.random() / 2));
    } finally {
      this.#running = null;
      this.#changed();
    }
    return this.status;
  }

  async #sendNext() {
    const batch = [];
    for (const item of this.#queue) {
      if (item.event && !batch.length) return this.#sendCommand(item).then(() => true);
      if (item.event || batch.some((other) => overlap(other.path, item.path))) break;
      if (!item.refusal) batch.push(item);
    }
    if (batch.length) await this.#sendEdits(batch);
    return batch.length > 0;
  }

  async #sendEdits(batch) {
    const tree = (side) => batch.reduce((all, item) => put(all, item.path, item[side]), {});
    for (const item of batch) item.sent = true;
    this.#store();
    try {
      this.snapshot = await this.#request("PATCH", "", { context: tree("value"), base: tree("base") });
      this.#remove(batch);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (batch.length === 1) return this.#keepRefusedEdit(batch[0], error);
      for (const item of batch) await this.#sendEdits([item]); // One refused edit must not keep the others unsaved.
    }
  }

  #keepRefusedEdit(item, { code, detail }) {
    const later = this.#queue.slice(this.#queue.indexOf(item) + 1);
    const laterEdit = later.find((next) => same(next.path, item.path) && same(next.base, item.value));
    if (!laterEdit) return void Object.assign(item, { refusal: { code, detail }, sent: false });
    laterEdit.base = item.base;
    this.#remove([item]);
  }

  async #sendCommand(item) {
    try {
      if (!item.token) {
        const refused = this.#queue.slice(0, this.#queue.indexOf(item)).find((earlier) => earlier.refusal);
        if (refused) throw new Refused(refused.refusal);
        const now = await this.#request("GET", "");
        // A command fires only in the state in which it was given, and an effect only on the content that the person saw.
        item.token = same(now.state, item.state) && (!item.context || same(now.context, item.context)) ? now.token : "stale";
        this.#store();
      }
      const body = { event: item.event, data: item.data, token: item.token, request_id: item.id };
      this.snapshot = await this.#request("POST", item.effect ? "send/" : "advance/", body);
      this.#finishCommand(item, { snapshot: this.snapshot });
      const next = this.#queue.find((other) => other.event);
      if (next) next.state ??= this.snapshot.state;
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (error.code === "conflict" && item.token && item.token !== "stale") item.token = null; // It did not fire, so check the state again.
      else for (const other of this.#queue.filter((other) => other.event)) this.#finishCommand(other, { refusal: error });
    }
  }

  #finishCommand(item, outcome) {
    this.#remove([item]);
    this.#store(); // This comes first, because a listener may leave the page.
    const pending = this.#promises.get(item.id);
    this.#promises.delete(item.id);
    if (outcome.refusal) pending?.reject(outcome.refusal);
    else pending?.resolve(outcome.snapshot);
    this.dispatchEvent(new CustomEvent("settled", { detail: { event: item.event, ...outcome } }));
  }

  async #request(method, suffix, body) {
    const { url, actor, csrfToken, csrfCookie, headers } = this.#options;
    let response, answer;
    try {
      // The cookie comes first, since logging in again changes the CSRF token.
      const cookie = document.cookie.split("; ").find((pair) => pair.startsWith(`${csrfCookie}=`));
      response = await fetch(url + suffix, {
        method,
        body: body && JSON.stringify(body),
        redirect: "manual",
        signal: AbortSignal.timeout(TIMEOUT),
        headers: {
          "Content-Type": "application/json",
          "X-CSRFToken": cookie?.slice(csrfCookie.length + 1) ?? csrfToken,
          "Motive-Actor": encodeURIComponent(actor), // The server refuses the request if the session is someone else's.
          ...headers,
        },
      });
      answer = await response.json().catch(() => null);
    } catch {
      throw new RetryLater("offline");
    }
    const { status } = response;
    this.waiting = BUSY_CODES.includes(answer?.code) ? answer.detail : null;
    this.#serverErrors = status === 500 && answer?.code ? this.#serverErrors + 1 : 0;
    if (response.ok && answer?.token) {
      this.#retryStatus = null;
      return answer;
    }
    if (status === 401 || response.type === "opaqueredirect" || (status === 403 && method !== "POST")) throw new RetryLater("signed-out");
    if (status === 413 && !answer?.code) throw new Refused({ code: "too-large" }); // A proxy refused it.
    if (this.waiting) throw new RetryLater("saving");
    // A response without a code came from a proxy, or from a server in the middle of a deploy.
    const retryServerError = status >= 500 && (method !== "POST" || this.#serverErrors < MAX_SERVER_ERRORS);
    if (!answer?.code || status === 429 || retryServerError) throw new RetryLater("offline");
    this.snapshot = answer.snapshot ?? this.snapshot;
    throw new Refused(answer);
  }

  /** Take over the queue of another page, once that page has closed. */
  #takeOverQueue(key) {
    if (!key.startsWith(this.#prefix) || key === this.#key || this.#watched.has(key)) return;
    this.#watched.add(key);
    const take = () =>
      this.#withStorage((storage) => {
        const text = storage.getItem(key);
        if (!text) return;
        const items = JSON.parse(text);
        this.#queue.unshift(...items.map((item) => ({ ...item, refusal: null })));
        storage.removeItem(key); // This comes first, so that a nearly full storage has room for the new key.
        this.#changed();
        this.flush();
      });
    if (navigator.locks) navigator.locks.request(key, take).catch(take);
    else queueMicrotask(take);
  }

  #remove(items) {
    this.#queue = this.#queue.filter((item) => !items.includes(item));
  }

  #schedule(wait) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush(), wait);
  }

  #store() {
    this.stored = this.#withStorage((storage) => {
      storage.setItem(this.#key, JSON.stringify(this.#queue)); // An empty queue is written too, to find out whether storage works.
      if (!this.#queue.length) storage.removeItem(this.#key);
    });
  }

  #withStorage(use) {
    try {
      use(localStorage);
      return true;
    } catch {
      return false;
    }
  }

  #changed() {
    this.#store();
    this.dispatchEvent(new Event("change"));
  }
}
