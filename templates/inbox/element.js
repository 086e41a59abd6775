// <mailsvc-inbox>: a bell with the unread count, and a panel with the list.
//
// The list is never patched from events. While the panel is open, each event has it read again,
// so that what it shows is what the server holds, whichever tab or device made the change.

const PAGE = 20;
const LARGEST_PAGE = 100;
const GAP_PX = 8;
const VIEWS = {
  all: { picture: "bell", empty: "emptyAll" },
  unread: { picture: "checks", empty: "emptyUnread" },
  archived: { picture: "archive", empty: "emptyArchived" },
};
const OWN_SERVER = new URL(".", document.currentScript?.src || location.origin).href;
const SHEET = new CSSStyleSheet();
SHEET.replaceSync(STYLES);

class MailsvcInbox extends HTMLElement {
  static observedAttributes = ["server", "token", "words", "lang", "preferences-url"];

  #root = this.attachShadow({ mode: "open", delegatesFocus: true });
  #parts = null;
  #words = {};
  #getToken = null;
  #connection = null;
  #listening = null;
  #restartQueued = false;
  #state = "connecting";
  #unread = null;
  #view = "all";
  // `items` is null until the first answer. A new view or token gets a new object.
  #list = null;
  #saveFailed = false;
  #rows = new Map();

  constructor() {
    super();
    this.#root.adoptedStyleSheets = [SHEET];
    this.#root.addEventListener("click", (event) => this.#onClick(event));
    this.#root.addEventListener("auxclick", (event) => this.#onClick(event));
    this.#root.addEventListener("keydown", (event) => this.#onKey(event));
    this.#root.addEventListener("focusout", ({ relatedTarget }) => {
      if (relatedTarget && !this.#root.contains(relatedTarget)) this.close();
    });
  }

  get server() { return this.getAttribute("server"); }
  set server(value) { this.setAttribute("server", value ?? ""); }
  get token() { return this.getAttribute("token"); }
  set token(value) { this.setAttribute("token", value ?? ""); }
  get unread() { return this.#unread; }
  get state() { return this.#state; }
  get words() { return { ...WORDS, ...this.#words }; }
  set words(value) {
    this.#words = (typeof value === "string" ? JSON.parse(value) : value) ?? {};
    this.#build();
  }
  get getToken() { return this.#getToken; }
  set getToken(value) {
    this.#getToken = value;
    if (this.#state !== "live") this.#restart();
  }

  open() {
    if (this.#parts && !this.#isOpen) this.#parts.panel.showPopover();
  }

  close() {
    if (this.#isOpen) this.#parts.panel.hidePopover();
  }

  connectedCallback() {
    // A property that was set before this script loaded hides the accessor of that name.
    for (const name of ["server", "token", "words", "getToken"]) {
      if (!Object.hasOwn(this, name)) continue;
      const value = this[name];
      delete this[name];
      this[name] = value;
    }
    const { signal } = (this.#listening = new AbortController());
    document.addEventListener("visibilitychange", () => this.#follow(), { signal });
    addEventListener("online", () => this.#follow(), { signal });
    addEventListener("offline", () => this.#follow(), { signal });
    addEventListener("resize", () => this.#place(), { signal });
    addEventListener("scroll", () => this.#place(), { signal, capture: true, passive: true });
    const ticking = setInterval(() => this.#isOpen && this.#drawTimes(), 30_000);
    signal.addEventListener("abort", () => clearInterval(ticking));
    this.#forgetList();
    this.#build();
    this.#restart();
  }

  disconnectedCallback() {
    this.#listening.abort();
    this.#connection?.pause();
    this.#connection = this.#parts = null;
  }

  attributeChangedCallback(name, before, value) {
    if (before === value) return;
    if (name === "words") this.words = value;
    else if (name === "server" || name === "token") this.#restart();
    else this.#build();
  }

  get #isOpen() {
    return Boolean(this.#parts?.panel.matches(":popover-open"));
  }

  get #locale() {
    const written = this.closest("[lang]")?.lang || document.documentElement.lang;
    try {
      return Intl.getCanonicalLocales(written)[0];
    } catch {
      return undefined;
    }
  }

  #say = (name, values = {}) => {
    const word = this.#words[name] ?? WORDS[name];
    if (typeof word === "function") return String(word(values));
    return String(word).replace(/\{(\w+)\}/g, (whole, key) => values[key] ?? whole);
  };

  #emit(name, detail, cancelable = false) {
    const options = { detail, cancelable, bubbles: true, composed: true };
    return this.dispatchEvent(new CustomEvent(`mailsvc-${name}`, options));
  }

  // Another token may be another person's, so nothing is kept.
  async #restart() {
    if (this.#restartQueued) return;
    this.#restartQueued = true;
    await null; // Attributes that are set together cause one restart.
    this.#restartQueued = false;
    if (!this.#parts) return;
    this.#connection?.pause();
    const server = new URL(this.server || OWN_SERVER, document.baseURI).href.replace(/\/+$/, "");
    this.#connection = new Connection(server, this.token, {
      renew: async () => this.#getToken?.(),
      onState: (state) => this.#setState(state),
      onEvent: (name, data) => this.#onEvent(name, data),
    });
    this.#unread = null;
    this.#parts.announcer.textContent = "";
    this.#forgetList();
    this.#setState("connecting");
    this.#follow();
    this.#load();
    this.#draw();
  }

  // Over HTTP/1.1 a browser has six connections to a server for all its tabs, so a hidden tab
  // gives up its stream, and resumes when it is shown.
  #follow() {
    if (document.hidden) this.#connection?.pause();
    else if (this.token || this.#getToken) this.#connection?.follow();
  }

  #setState(state) {
    if (state === this.#state) return;
    this.#state = state;
    this.#draw();
    this.#emit("state", { state });
  }

  #setUnread(unread) {
    if (unread === this.#unread) return;
    this.#unread = unread;
    this.#emit("unread", { unread });
  }

  #onEvent(name, data) {
    if (name === "unread") this.#setUnread(data.unread);
    if (name === "item") {
      if (!data.read && !data.archived) {
        this.#parts.announcer.replaceChildren(this.#say("arrived", { title: data.title }));
        if (!matchMedia("(prefers-reduced-motion)").matches) {
          const rotate = [0, 14, -12, 8, -4, 0].map((angle) => `${angle}deg`);
          this.#parts.bell.firstChild.animate({ rotate }, 600);
        }
      }
      this.#emit("item", data);
    }
    this.#load();
    this.#draw();
  }

  #forgetList() {
    this.#list = { items: null, wanted: PAGE, hasMore: false, failed: false };
    this.#saveFailed = false;
  }

  // Reads as many items as are wanted. Calls that come meanwhile cause one more read.
  async #load() {
    const [list, connection, view] = [this.#list, this.#connection, this.#view];
    list.isStale = true;
    if (list.isLoading || !connection || !(this.token || this.#getToken)) return;
    list.isLoading = true;
    while (list.isStale && list === this.#list && this.#isOpen) {
      list.isStale = false;
      try {
        const items = [];
        let page;
        do {
          page = await connection.list({
            limit: Math.min(list.wanted - items.length, LARGEST_PAGE),
            ...(view !== "all" && { status: view }),
            ...(items.length && { after: items.at(-1).id }),
          });
          items.push(...page.data);
        } while (page.has_more && items.length < list.wanted);
        Object.assign(list, { items, hasMore: page.has_more, failed: false });
        if (list === this.#list && this.#state !== "live") this.#setUnread(page.unread);
      } catch {
        list.failed = true;
      }
      this.#draw();
    }
    list.isLoading = false;
  }

  async #mark(action, chosen) {
    const failed = await this.#connection.mark(action, chosen).then(
      () => false,
      () => true,
    );
    this.#saveFailed = failed;
    this.#load();
    this.#draw();
  }

  #onClick(event) {
    const control = event.target.closest("[data-action]");
    const action = control?.dataset.action;
    const item = control?.closest("li")?.item;
    if (event.type === "auxclick" && (action !== "open" || event.button !== 1)) return;
    if (action === "open") {
      if (!item.read) this.#mark("read", { ids: [item.id] });
      const opensHere = !(event.button || event.ctrlKey || event.metaKey || event.shiftKey);
      if (opensHere && !this.#emit("open", item, true)) event.preventDefault();
      if (opensHere) this.close();
    } else if (["read", "unread", "archive"].includes(action)) {
      this.#mark(action, { ids: [item.id] });
    } else if (action === "read-all") {
      if (this.#unread) this.#mark("read", { all: true });
    } else if (action === "expand") {
      const isExpanded = control.closest("li").classList.toggle("expanded");
      control.ariaExpanded = isExpanded;
      control.textContent = this.#say(isExpanded ? "less" : "more");
    } else if (action === "close") {
      this.close();
    } else if (["view", "older", "retry"].includes(action)) {
      if (action === "view") {
        this.#view = control.value;
        this.#forgetList();
      }
      if (action === "older") this.#list.wanted = this.#list.items.length + PAGE;
      if (action === "retry" && this.#state !== "live") this.#follow();
      this.#list.failed = false;
      this.#load();
      this.#draw();
    }
  }

  #onKey(event) {
    const rows = [...this.#parts.list.children];
    const at = rows.indexOf(event.target.closest("li"));
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key];
    if (!this.#isOpen || !rows[to] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    rows[to].querySelector("a, .tool").focus({ preventScroll: true });
    rows[to].scrollIntoView({ block: "nearest" });
  }

  #onToggle() {
    const { bell, panel } = this.#parts;
    bell.ariaExpanded = this.#isOpen;
    if (this.#isOpen) {
      panel.focus({ preventScroll: true });
      this.#load();
      this.#draw();
    } else {
      this.#saveFailed = false;
      this.#list.wanted = PAGE;
      // Unless a click or the Tab key has taken the focus somewhere else.
      const focused = document.activeElement;
      if (focused === document.body || this.#root.activeElement) bell.focus({ preventScroll: true });
    }
  }

  // Beside the bell, on whichever sides have more room.
  #place(isOpening = false) {
    if (!isOpening && !this.#isOpen) return;
    const { bell, panel } = this.#parts;
    const box = bell.getBoundingClientRect();
    const { clientWidth } = document.documentElement;
    const [above, below] = [box.top, innerHeight - box.bottom];
    const isLeft = box.left + box.width / 2 < clientWidth / 2;
    panel.dataset.opens = `${below >= above ? "down" : "up"} ${isLeft ? "right" : "left"}`;
    panel.style.setProperty("--x", `${isLeft ? box.left : clientWidth - box.right}px`);
    panel.style.setProperty("--y", `${Math.max(innerHeight - Math.max(above, below), 0) + GAP_PX}px`);
    // The page's colour scheme if it declares one, or else the system's.
    panel.style.colorScheme = getComputedStyle(this).colorScheme === "normal" ? "light dark" : "";
  }

  #build() {
    if (!this.#listening || this.#listening.signal.aborted) return;
    const [say, wasOpen] = [this.#say, this.#isOpen];
    const href = webUrl(this.getAttribute("preferences-url"), document.baseURI);
    const named = { class: "tool", "aria-label": say("preferences"), title: say("preferences") };
    const parts = {
      badge: make("span", { class: "badge", part: "badge", "aria-hidden": true }),
      readAll: tool("read-all", "checks", say("markAllRead")),
      views: Object.keys(VIEWS).map((value) => button("view", { value }, say(value))),
      count: make("span", { class: "count" }),
      notice: make("div", { class: "notice", role: "status" }),
      // Safari drops the role of a list that has no bullets.
      list: make("ul", { role: "list" }),
      end: make("div", { role: "status" }),
      announcer: make("div", { class: "unseen", role: "status" }),
    };
    parts.views[1].append(" ", parts.count);
    parts.bell = make(
      "button",
      { type: "button", class: "bell", part: "bell", popovertarget: "panel", "aria-haspopup": "dialog", "aria-expanded": false },
      icon("bell"),
      parts.badge,
    );
    parts.panel = make(
      "div",
      { id: "panel", part: "panel", popover: "", role: "dialog", "aria-labelledby": "heading", tabindex: -1 },
      make(
        "div",
        { class: "head" },
        make("h2", { id: "heading" }, say("title")),
        parts.readAll,
        href && make("a", { href, ...named }, icon("sliders")),
        tool("close", "close", say("close")),
      ),
      make("div", { class: "views", role: "group", "aria-label": say("show") }, ...parts.views),
      parts.notice,
      make("div", { class: "scroller" }, parts.list, parts.end),
    );
    parts.panel.addEventListener("beforetoggle", (event) => this.#place(event.newState === "open"));
    parts.panel.addEventListener("toggle", () => parts === this.#parts && this.#onToggle());
    this.#parts = null;
    this.#root.replaceChildren(parts.bell, parts.panel, parts.announcer);
    this.#parts = parts;
    this.#rows.clear();
    this.#draw();
    if (wasOpen) this.open();
  }

  #draw() {
    if (!this.#parts) return;
    const { bell, badge, count, readAll, views, panel, list } = this.#parts;
    const [say, unread] = [this.#say, this.#unread];
    const trouble = { offline: "offline", "signed-out": "signedOut" }[this.#state];
    const label = unread ? say("bellUnread", { count: unread }) : say("title");
    bell.ariaLabel = trouble ? `${label}. ${say(trouble)}` : label;
    bell.classList.toggle("stale", Boolean(trouble));
    badge.hidden = count.hidden = !unread;
    badge.textContent = count.textContent = unread > 99 ? "99+" : unread;
    readAll.ariaDisabled = !unread;
    for (const each of views) each.ariaPressed = each.value === this.#view;

    const focused = this.#root.activeElement;
    const row = focused?.closest("li");
    const [index, shown] = [[...list.children].indexOf(row), list.children.length];
    this.#drawRows();
    this.#drawMessages(trouble);
    if (focused && !focused.isConnected && this.#isOpen) {
      // The focus stays on its item, or goes to the one that took its place, or to the first older.
      const at = focused.dataset.action === "older" ? shown : index;
      const next = this.#rows.get(row?.item.id) ?? list.children[Math.min(at, list.children.length - 1)];
      const same = next?.querySelector(`[data-action="${focused.dataset.action}"]:not([hidden])`);
      (same ?? next?.querySelector(row ? ".tool" : "a, .tool") ?? panel).focus({ preventScroll: true });
    }
  }

  // Rows that have not changed are left in place, with their focus and any selected text.
  #drawRows() {
    const { list } = this.#parts;
    const [before, locale] = [this.#rows, this.#locale];
    this.#rows = new Map();
    for (const item of this.#list.items ?? []) {
      const old = before.get(item.id);
      const isSame = old?.item.read === item.read && old.item.archived === item.archived;
      const row = isSame ? old : Object.assign(itemRow(item, this.#say, locale), { item });
      if (!isSame && old?.matches(".expanded")) row.expand = true;
      this.#rows.set(item.id, row);
    }
    for (const [id, row] of before) if (this.#rows.get(id) !== row) row.remove();
    [...this.#rows.values()].forEach((row, index) => {
      if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    });
    if (!this.#isOpen) return;
    this.#drawTimes();
    const bodies = [...list.querySelectorAll("li:not(.expanded) .body")];
    const areCut = bodies.map((body) => body.scrollHeight > body.clientHeight + 1);
    bodies.forEach(({ parentNode: row }, index) => {
      const expand = row.querySelector("[data-action=expand]");
      expand.hidden = !areCut[index];
      if (row.expand) expand.click();
      row.expand = false;
    });
  }

  #drawTimes() {
    const locale = this.#locale;
    for (const time of this.#parts.list.querySelectorAll("time")) {
      const text = ago(new Date(time.dateTime), locale);
      if (time.textContent !== text) time.textContent = text;
    }
  }

  #drawMessages(trouble) {
    const [say, { items, hasMore, failed }] = [this.#say, this.#list];
    const retry = (kind) => button("retry", { class: kind }, say("retry"));
    const problem = trouble === "signedOut" || !failed ? trouble : "loadFailed";
    let notice = [];
    let end = null;
    if (items) {
      if (this.#saveFailed && problem !== "signedOut") notice = [make("b", {}, say("saveFailed"))];
      else if (problem) {
        const words = make("span", {}, make("b", {}, say(problem)), " ", say(`${problem}Hint`));
        notice = problem === "signedOut" ? [words] : [words, retry("text")];
      }
      const { picture, empty } = VIEWS[this.#view];
      if (hasMore) end = button("older", { class: "older" }, say("older"));
      else if (!items.length) end = placeholder(picture, say(empty), say(`${empty}Hint`));
    } else if (failed) {
      const offer = problem !== "signedOut" && retry("solid");
      end = placeholder("warning", say(problem), say(`${problem}Hint`), offer);
    } else {
      end = skeleton(say("loading"));
    }
    fill(this.#parts.notice, notice);
    fill(this.#parts.end, end ? [end] : []);
  }
}

// Leaves equal content alone, so that a screen reader does not say it again.
function fill(region, children) {
  const fresh = region.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(region)) region.replaceChildren(...fresh.childNodes);
}

if (!customElements.get("mailsvc-inbox")) customElements.define("mailsvc-inbox", MailsvcInbox);
