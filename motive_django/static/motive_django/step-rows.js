// Keeps the rows of the formsets on ChartView's page the same as those of the Draft, and in the same order.

const rowsOf = (page) => Array.from(page.querySelectorAll(":scope > [data-motive-row]"));
const keyOf = (row) => row.dataset.motiveRow;
const isAdded = (row) => row.querySelector("[name=remove]") !== null; // The others come from the formset itself.

export class Rows {
  #stored = new WeakSet(); // the rows that the draft has had
  #removed = new Set(); // the paths of those that this script has taken off the page
  #form;
  #draft;
  #drawn;
  #hooks;

  /** `drawn` is the context from which the server drew the page. `hooks` has `added(row)` and `removing(row)`. */
  constructor(form, draft, drawn, hooks) {
    this.#form = form;
    this.#draft = draft;
    this.#drawn = drawn;
    this.#hooks = hooks;
  }

  /** The keys of the rows that each page shows. */
  get keys() {
    const pages = this.#form.querySelectorAll("[data-motive-page]");
    return Object.fromEntries(Array.from(pages, (page) => [page.dataset.motivePage, rowsOf(page).map(keyOf)]));
  }

  add(button) {
    const page = button.closest("[data-motive-page]");
    const [random] = crypto.getRandomValues(new BigUint64Array(1));
    const row = this.#insert(page, `row_${random.toString(36)}`);
    this.storeUpTo(row);
    row.querySelector("input:not([type=hidden]), select, textarea")?.focus();
  }

  /** Store the row of an element and the blank rows above it, so that they keep their order. */
  storeUpTo(element) {
    const own = element.closest("[data-motive-row]");
    if (!own) return;
    const rows = rowsOf(own.parentElement);
    for (const row of rows.slice(0, rows.indexOf(own) + 1)) {
      const path = [own.parentElement.dataset.motivePage, keyOf(row)];
      if (this.#draft.get(path) === undefined) this.#draft.edit(path, {});
    }
  }

  /** Show the rows that were added elsewhere, or before a reload, and take away those that were removed. */
  render() {
    for (const { parentElement: page } of this.#form.querySelectorAll("[data-motive-new-row]")) {
      const stored = this.#draft.get([page.dataset.motivePage]) ?? {};
      const keys = Object.keys(stored).filter((key) => stored[key] && /^[\w-]+$/.test(key));
      const places = new Map(keys.map((key, index) => [key, index]));
      this.#removeOld(page, places);
      this.#insertNew(page, places);
      this.#number(page);
    }
  }

  #removeOld(page, places) {
    let nextPlace = Infinity;
    for (const row of rowsOf(page).filter(isAdded).reverse()) {
      const place = places.get(keyOf(row));
      if (place === undefined) {
        if (this.#stored.has(row)) this.#remove(row);
      } else if (place > nextPlace && !row.contains(document.activeElement)) {
        this.#remove(row); // A row that was restored goes last. It is drawn again there, as moving it would break an editor.
      } else {
        this.#stored.add(row);
        nextPlace = Math.min(place, nextPlace);
      }
    }
  }

  #insertNew(page, places) {
    const field = page.dataset.motivePage;
    const shown = new Set(rowsOf(page).map(keyOf));
    for (const [key, place] of places) {
      const wasLeftOutByServer = Object.hasOwn(this.#drawn[field] ?? {}, key) && !this.#removed.has(`${field}.${key}`);
      if (shown.has(key) || wasLeftOutByServer) continue;
      const next = rowsOf(page).find((row) => isAdded(row) && (places.get(keyOf(row)) ?? Infinity) > place);
      this.#stored.add(this.#insert(page, key, next));
    }
  }

  #number(page) {
    const rows = rowsOf(page);
    for (const [index, row] of rows.entries()) {
      const number = row.querySelector("[data-motive-number]");
      if (number.textContent !== `${index + 1}`) number.textContent = index + 1;
    }
    const add = page.querySelector("[data-motive-add]");
    add.hidden = rows.length >= Number(add.dataset.most);
  }

  #insert(page, key, next) {
    const template = page.querySelector("[data-motive-new-row]");
    // Unlike `innerHTML`, this runs the scripts that widgets draw beside their inputs.
    const fragment = document.createRange().createContextualFragment(template.innerHTML.replaceAll("__prefix__", key));
    const row = fragment.firstElementChild;
    (next ?? template).before(row);
    this.#hooks.added(row);
    return row;
  }

  #remove(row) {
    const page = row.parentElement;
    if (row.contains(document.activeElement)) page.focus({ preventScroll: true });
    this.#removed.add(`${page.dataset.motivePage}.${keyOf(row)}`);
    this.#hooks.removing(row);
    row.remove();
    document.dispatchEvent(new CustomEvent("formset:removed", { detail: { formsetName: page.dataset.motivePage } }));
  }
}
