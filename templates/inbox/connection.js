// Talks to /me/inbox for one token: makes requests, keeps the stream open, and renews the token.

// The server writes something at least every 20 seconds.
const SILENCE_MS = 50_000;
const REQUEST_MS = 20_000;
const LONGEST_WAIT_MS = 30_000;
// A stream that ends sooner than this counts as a failure, so that reconnecting backs off.
const STEADY_MS = 5_000;

class SignedOut extends Error {}

class Connection {
  #server;
  #token;
  #owner;
  #renewal = null;
  #following = null;
  #lastEventId = null;

  // `owner` has renew(), onState(state) and onEvent(name, data).
  constructor(server, token, owner) {
    this.#server = server;
    this.#token = token;
    this.#owner = owner;
  }

  async list(query) {
    const path = `?${new URLSearchParams(query)}`;
    return (await this.#request(path, { signal: AbortSignal.timeout(REQUEST_MS) })).json();
  }

  // `keepalive` lets it finish when a click on a link leaves the page.
  async mark(action, chosen) {
    const answer = await this.#request(`/${action}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(chosen),
      keepalive: true,
      signal: AbortSignal.timeout(REQUEST_MS),
    });
    return answer.json();
  }

  pause() {
    this.#following?.abort();
  }

  // Keeps a stream open until pause(), or until there is no token to be had.
  async follow() {
    this.pause();
    const { signal } = (this.#following = new AbortController());
    for (let failures = 0; !signal.aborted; ) {
      const began = Date.now();
      let atLeast = 0;
      try {
        await this.#readStream(signal);
      } catch (error) {
        if (signal.aborted) return;
        if (error instanceof SignedOut) return this.#owner.onState("signed-out");
        this.#owner.onState("offline");
        atLeast = error.retryAfter || 0;
      }
      failures = Date.now() - began < STEADY_MS ? failures + 1 : 0;
      // At random, so that a restarted server does not get every browser back at once.
      const wait = Math.min(500 * 2 ** failures, LONGEST_WAIT_MS) * (0.5 + Math.random() / 2);
      await new Promise((resume) => setTimeout(resume, Math.max(wait, atLeast)));
    }
  }

  // EventSource cannot send a header, so this reads the server-sent events itself.
  async #readStream(paused) {
    const silence = new AbortController();
    let timer = setTimeout(() => silence.abort(), SILENCE_MS);
    try {
      const answer = await this.#request("/stream", {
        headers: this.#lastEventId ? { "Last-Event-ID": this.#lastEventId } : {},
        signal: AbortSignal.any([paused, silence.signal]),
      });
      const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done && !paused.aborted; ) {
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), SILENCE_MS);
        const messages = (rest + chunk.value).split("\n\n");
        rest = messages.pop();
        for (const message of messages) this.#receive(message);
      }
    } finally {
      clearTimeout(timer);
      silence.abort();
    }
  }

  #receive(message) {
    const fields = {};
    for (const line of message.split("\n")) {
      const colon = line.indexOf(": ");
      fields[line.slice(0, colon)] = line.slice(colon + 2);
    }
    if (!fields.event) return;
    this.#lastEventId = fields.id;
    this.#owner.onEvent(fields.event, JSON.parse(fields.data));
    this.#owner.onState("live");
  }

  async #request(path, options) {
    const send = () =>
      fetch(`${this.#server}/me/inbox${path}`, {
        ...options,
        headers: { ...options.headers, Authorization: `Bearer ${this.#token}` },
        credentials: "omit",
      });
    const tried = this.#token;
    let answer = tried ? await send() : null;
    if (!answer || answer.status === 401) {
      if (this.#token === tried) await this.#renew();
      answer = await send();
    }
    if (answer.status === 401) throw new SignedOut();
    if (answer.ok) return answer;
    const retryAfter = 1000 * Number(answer.headers.get("Retry-After"));
    throw Object.assign(new Error(`mailsvc answered ${answer.status}`), { retryAfter });
  }

  // Requests that are refused together share one renewal.
  async #renew() {
    this.#renewal ??= this.#owner.renew().finally(() => (this.#renewal = null));
    const token = await this.#renewal;
    if (!token) throw new SignedOut();
    this.#token = token;
  }
}
