// One instance, seen from a browser: a queue of edits and commands that outlives the page and the connection.

const FORMAT = "motive:1:"; // a queue in another format is left for the code that wrote it
const BUSY = ["effect-in-progress", "delivery-failed", "version-mismatch", "parked", "quarantined"];
const MAX_WAIT = 30_000;
const TIMEOUT = 60_000;
const MAX_CRASHES = 5; // of one request with status 500, before it counts as refused

/** The server's answer was no: `code`, `detail` and `errors` say why. */
export class Refused extends Error {
  constructor({ code, detail = "", errors = {} }) {
    super(detail || code);
    Object.assign(this, { code, detail, errors });
  }
}

/** Thrown while a request should be sent again later. */
class Later extends Error {}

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
  /** False while the browser's storage is full or refused: what is unsent then lives only in this page. */
  stored = true;
  /** The server's reason, while it asks for patience: a payment is being settled, say. */
  waiting = null;
  #queue = []; // edits {path, value, base, sent, refusal} and commands {event, data, effect, id, state, context, token}
  #promises = new Map();
  #watched = new Set();
  #trouble = null;
  #failures = 0;
  #crashes = 0;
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
    // Each page writes only its own key, and holds a lock of that name for as long as it lives.
    this.#key = this.#prefix + randomId();
    navigator.locks?.request(this.#key, () => new Promise(() => {})).catch(() => {});
    this.#store();
    this.#withStorage((storage) => Object.keys(storage).forEach((key) => this.#inherit(key)));
    addEventListener("storage", ({ key }) => navigator.locks && key && this.#inherit(key));
    addEventListener("online", () => this.flush());
    document.addEventListener("visibilitychange", () => this.flush());
    addEventListener("beforeunload", (event) => !this.stored && this.#queue.length && event.preventDefault());
  }

  /** "saved", "saving", "offline", "conflict" or "signed-out". */
  get status() {
    if (!this.#queue.length) return "saved";
    return this.#trouble ?? (this.#queue.some((op) => op.refusal) ? "conflict" : "saving");
  }

  /** The server's context, with the unsent edits on top. */
  get context() {
    return this.#queue.reduce((tree, op) => (op.path ? put(tree, op.path, op.value) : tree), this.snapshot.context);
  }

  /** The edits that the server refused. Each is kept until `resolve` decides. */
  get conflicts() {
    const held = this.#queue.filter((op) => op.refusal);
    return held.map(({ path, value, refusal }) => ({ path, mine: value, theirs: read(this.snapshot.context, path), ...refusal }));
  }

  get(path) {
    return read(this.context, pathOf(path));
  }

  edit(path, value) {
    path = pathOf(path);
    const base = this.get(path);
    if (same(base, value)) return;
    value = JSON.parse(JSON.stringify(value));
    const last = this.#queue.findLast((op) => !op.path || overlap(op.path, path));
    // An edit that may have arrived is sent again as it was, or its successor would conflict with it.
    if (last && same(last.path, path) && !last.sent) {
      last.value = value;
      if (last.refusal?.code !== "conflict") last.refusal = null; // the new value may do
    } else {
      this.#queue.push({ path, value, base });
    }
    this.#changed();
    this.#schedule(this.#options.delay);
  }

  resolve(path, keep) {
    const op = this.#queue.find((op) => op.refusal && same(op.path, pathOf(path)));
    if (!op) return;
    if (keep === "mine") Object.assign(op, { base: read(this.snapshot.context, op.path), refusal: null });
    else this.#remove([op]);
    this.#changed();
    this.flush();
  }

  /** Fire a command after the edits before it. Gives the snapshot, or rejects with `Refused`. */
  fire(event, data = {}, { effect, state, context } = {}) {
    effect ??= this.snapshot.commands?.find((one) => one.name === event)?.effect;
    let op = this.#queue.at(-1);
    if (op?.event !== event || !same(op.data, data)) { // else it is a double click
      state ??= this.#queue.some((op) => op.event) ? null : this.snapshot.state;
      context ??= effect ? this.context : null;
      op = { event, data, effect, id: randomId(), state, context };
      this.#queue.push(op);
      this.#changed();
    }
    if (!this.#promises.has(op.id)) {
      const waiting = {};
      waiting.promise = new Promise((resolve, reject) => Object.assign(waiting, { resolve, reject }));
      this.#promises.set(op.id, waiting);
    }
    this.flush();
    return this.#promises.get(op.id).promise;
  }

  /** Send what is waiting, now. Gives the status once nothing more can be sent. */
  flush() {
    clearTimeout(this.#timer);
    this.#running ??= Promise.resolve().then(() => this.#drain());
    return this.#running;
  }

  async #drain() {
    try {
      while (await this.#sendNext()) this.#changed();
      this.#trouble = null;
      this.#failures = 0;
    } catch (error) {
      if (!(error instanceof Later)) throw error;
      this.#trouble = error.message;
      this.#schedule(Math.min(MAX_WAIT, 500 * 2 ** this.#failures++) * (0.5 + Math.random() / 2));
    } finally {
      this.#running = null;
      this.#changed();
    }
    return this.status;
  }

  async #sendNext() {
    const batch = [];
    for (const op of this.#queue) {
      if (op.event && !batch.length) return this.#sendCommand(op).then(() => true);
      if (op.event || batch.some((other) => overlap(other.path, op.path))) break;
      if (!op.refusal) batch.push(op);
    }
    if (batch.length) await this.#sendEdits(batch);
    return batch.length > 0;
  }

  async #sendEdits(batch) {
    const tree = (side) => batch.reduce((all, op) => put(all, op.path, op[side]), {});
    for (const op of batch) op.sent = true;
    this.#store();
    try {
      this.snapshot = await this.#request("PATCH", "", { context: tree("value"), base: tree("base") });
      this.#remove(batch);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (batch.length === 1) return this.#hold(batch[0], error);
      for (const op of batch) await this.#sendEdits([op]); // one bad edit must not keep the others unsaved
    }
  }

  #hold(op, { code, detail }) {
    const later = this.#queue.slice(this.#queue.indexOf(op) + 1);
    const successor = later.find((next) => same(next.path, op.path) && same(next.base, op.value));
    if (!successor) return void Object.assign(op, { refusal: { code, detail }, sent: false });
    successor.base = op.base;
    this.#remove([op]);
  }

  async #sendCommand(op) {
    try {
      if (!op.token) {
        const held = this.#queue.slice(0, this.#queue.indexOf(op)).find((earlier) => earlier.refusal);
        if (held) throw new Refused(held.refusal);
        const now = await this.#request("GET", "");
        // A command belongs to the step at which it was given, and an effect to the content that was seen.
        op.token = same(now.state, op.state) && (!op.context || same(now.context, op.context)) ? now.token : "stale";
        this.#store();
      }
      const body = { event: op.event, data: op.data, token: op.token, request_id: op.id };
      this.snapshot = await this.#request("POST", op.effect ? "send/" : "advance/", body);
      this.#settle(op, { snapshot: this.snapshot });
      const next = this.#queue.find((other) => other.event);
      if (next) next.state ??= this.snapshot.state;
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (error.code === "conflict" && op.token && op.token !== "stale") op.token = null; // it did not fire: look again
      else for (const other of this.#queue.filter((other) => other.event)) this.#settle(other, { refusal: error });
    }
  }

  #settle(op, outcome) {
    this.#remove([op]);
    this.#store(); // before a listener leaves the page
    const waiting = this.#promises.get(op.id);
    this.#promises.delete(op.id);
    if (outcome.refusal) waiting?.reject(outcome.refusal);
    else waiting?.resolve(outcome.snapshot);
    this.dispatchEvent(new CustomEvent("settled", { detail: { event: op.event, ...outcome } }));
  }

  async #request(method, suffix, body) {
    const { url, actor, csrfToken, csrfCookie, headers } = this.#options;
    let response, answer;
    try {
      // The cookie comes first, since logging in again changes the token.
      const cookie = document.cookie.split("; ").find((pair) => pair.startsWith(`${csrfCookie}=`));
      response = await fetch(url + suffix, {
        method,
        body: body && JSON.stringify(body),
        redirect: "manual",
        signal: AbortSignal.timeout(TIMEOUT),
        headers: {
          "Content-Type": "application/json",
          "X-CSRFToken": cookie?.slice(csrfCookie.length + 1) ?? csrfToken,
          "Motive-Actor": encodeURIComponent(actor), // the server refuses anyone else's session
          ...headers,
        },
      });
      answer = await response.json().catch(() => null);
    } catch {
      throw new Later("offline");
    }
    const { status } = response;
    this.waiting = BUSY.includes(answer?.code) ? answer.detail : null;
    this.#crashes = status === 500 && answer?.code ? this.#crashes + 1 : 0;
    if (response.ok && answer?.token) {
      this.#trouble = null;
      return answer;
    }
    if (status === 401 || response.type === "opaqueredirect" || (status === 403 && method !== "POST")) throw new Later("signed-out");
    if (status === 413 && !answer?.code) throw new Refused({ code: "too-large" }); // from a proxy
    if (this.waiting) throw new Later("saving");
    // What is no problem document came from a proxy, or from a server in the middle of a deploy.
    const crashed = status >= 500 && (method !== "POST" || this.#crashes < MAX_CRASHES);
    if (!answer?.code || status === 429 || crashed) throw new Later("offline");
    this.snapshot = answer.snapshot ?? this.snapshot;
    throw new Refused(answer);
  }

  /** Take over the queue of another page, once that page has gone. */
  #inherit(key) {
    if (!key.startsWith(this.#prefix) || key === this.#key || this.#watched.has(key)) return;
    this.#watched.add(key);
    const take = () =>
      this.#withStorage((storage) => {
        const text = storage.getItem(key);
        if (!text) return;
        const ops = JSON.parse(text);
        this.#queue.unshift(...ops.map((op) => ({ ...op, refusal: null })));
        storage.removeItem(key); // first, so that a nearly full storage has room for it under the new key
        this.#changed();
        this.flush();
      });
    if (navigator.locks) navigator.locks.request(key, take).catch(take);
    else queueMicrotask(take);
  }

  #remove(ops) {
    this.#queue = this.#queue.filter((op) => !ops.includes(op));
  }

  #schedule(wait) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush(), wait);
  }

  #store() {
    this.stored = this.#withStorage((storage) => {
      storage.setItem(this.#key, JSON.stringify(this.#queue)); // even when empty, to learn whether it works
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
