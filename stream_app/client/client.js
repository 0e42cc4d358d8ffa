// The stream-app client, for browsers, Node and edge runtimes. client.d.ts describes each call.
/** @import * as T from "./client.d.ts" */

const VISITOR = "stream_app_visitor";
const PAGE = "stream_app_page_";
const JUNK = /^(null|undefined|anonymous|none|nan|\[object object]|\s*|0{8}-[0-]{27})$/i;

/** @param {unknown} problem */
const warn = (problem) => console.warn(`stream-app: ${problem}`);
const newId = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), (bits) => bits.toString(36)).join("-");

/** @type {(service: T.Service, path: string, query: string[][], init: RequestInit) => Promise<Response>} */
const request = async ({ url, key }, path, query, init) =>
  fetch(`${url.replace(/\/$/, "")}/${path}?${new URLSearchParams(key ? [...query, ["key", key]] : query)}`, init);

/** @param {Response} response */
async function answer(response) {
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.error ?? `the service answered ${response.status}`);
  return body;
}

/** @type {(name: string, values?: string[]) => string[][]} */
const repeat = (name, values) => (values ? (values.length ? values : [""]).map((value) => [name, value]) : []);

/** @type {(name: string, value: string, domain?: string) => string} */
const cookie = (name, value, domain) =>
  `${encodeURIComponent(name)}=${value}; Path=/; SameSite=Lax; Max-Age=${value ? 34560000 : 0}${domain ? `; Domain=${domain}` : ""}`;

/** @type {(cookies: string, name: string) => string | undefined} */
function readCookie(cookies, name) {
  const value = `; ${cookies}`.split(`; ${encodeURIComponent(name)}=`)[1]?.split(";")[0] ?? "";
  return /^[\w.-]{1,999}$/.test(value) && !JUNK.test(value) ? value : undefined;
}

/** @type {(address: string, pool: string) => string[]} */
const previewIn = (address, pool) => new URL(address, "http://localhost").searchParams.getAll(`preview.${pool}`);

let unsent = 0;

/** @type {typeof T.send} */
export async function send(service, event) {
  if (event.type === "preview") return false;
  const body = JSON.stringify({ id: newId(), time: Date.now(), ...event });
  unsent++;
  try {
    for (let pause = 1000; ; pause *= 2) {
      const init = { method: "POST", body, keepalive: true, signal: AbortSignal.timeout(10000) };
      const response = await request(service, "events", [["sent_at", `${Date.now()}`]], init).catch(() => null);
      if (response && response.status < 500 && response.status !== 429) {
        const [rejection] = (await answer(response)).rejections;
        if (rejection) throw new Error(`${rejection.reason}: ${rejection.detail}`);
        return true;
      }
      await response?.body?.cancel();
      if (pause > 16000 || unsent > 10000) throw new Error("the service cannot be reached");
      await new Promise((resume) => setTimeout(resume, pause));
    }
  } catch (error) {
    warn(`an event was not logged. ${error}`);
    return false;
  } finally {
    unsent--;
  }
}

/** @param {number} bits */
function mix(bits) {
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return (bits ^ (bits >>> 16)) >>> 0;
}

/** @type {(deck: T.Deck, visitor: string, options: T.DrawOptions, now: number) => T.Page} */
function deal(deck, visitor, { context = {}, keep, preview = [] }, now) {
  const { pool, version, eligible, lines: all } = deck;
  let hash = deck.seed;
  for (let at = 0; at < visitor.length; at++) hash = mix(hash ^ visitor.charCodeAt(at));

  const [since, flag, codes] = `${keep}`.split(".");
  const lasts = codes && /^\d+$/.test(since) && Math.abs(now - +since) < deck.window_ms;
  const kept = lasts ? codes.split("-", 64).map((code) => deck.codes[`#${code}`]).filter((at) => at >= 0) : [];
  const holdout = !deck.ship && (kept.length ? flag === "1" : mix(hash + 1) < deck.holdout.share * 2 ** 32);

  const segment = deck.variates.map(([name, values]) => values.indexOf(`${context[name]}`.normalize()));
  const apart = holdout ? deck.holdout : mix(hash + 2) < deck.uniform.share * 2 ** 32 ? deck.uniform : null;
  const { pages, places } = deck.hands[apart?.hand ?? deck.segments[segment.join()] ?? deck.segments.shared];
  let chosen = pages[places[mix(hash + 3) % places.length]];

  const named = preview.flatMap((id) => (all.some((line) => line.id === id) ? id : id.split(",")));
  const asked = named.map((id) => all.findIndex((line) => line.id === id));
  if (kept.length || asked.length) {
    const room = chosen.map((at) => all[at].slot);
    const wanted = [...asked, ...chosen.filter((at) => all[at].fixed), ...kept, ...chosen];
    chosen = [];
    for (const at of wanted) {
      const place = at < 0 || chosen.includes(at) ? -1 : room.indexOf(all[at].slot);
      if (place < 0) continue;
      room.splice(place, 1);
      chosen.push(at);
    }
    chosen.sort((a, b) => a - b);
  }

  const lines = chosen.map((at) => all[at].id);
  const draw = { pool, lines, version, holdout, ...(eligible && { eligible }) };
  /** @type {T.Page} */
  const page = {
    pool, version, visitor, holdout, lines, slots: {}, text: {}, preview: asked.length > 0,
    token: `${kept.length ? since : now}.${+holdout}.${chosen.map((at) => all[at].code).join("-")}`,
    properties: Object.assign({}, context, draw),
    impression: { type: "impression", time: now, visitor, context, ...draw },
  };
  for (const slot of deck.slots) page.slots[slot] = [];
  for (const at of chosen) {
    const { id, slot, text } = all[at];
    page.text[id] = text;
    if (slot !== null) page.slots[slot].push(id);
  }
  if (page.preview) {
    const missing = named.find((id) => !lines.includes(id));
    Object.assign(page, { token: "", properties: { preview: true }, impression: { type: "preview" } });
    if (missing !== undefined) page.warning = `the pool '${pool}' cannot show the line '${missing}'`;
  }
  return page;
}

/** @type {typeof T.follow} */
export async function follow(options) {
  const { pool, every = 5000, timeout = 2000, domain } = options;
  let due = 0;
  let tag = "";
  const timer = setInterval(() => sampler.refresh(), every / 2);
  Object(timer).unref?.();

  /** @type {T.Sampler} */
  const sampler = {
    deck: options.fallback ?? null,
    error: null,
    async refresh() {
      if (Date.now() < due) return;
      due = Date.now() + every;
      try {
        const signal = AbortSignal.timeout(tag ? 10000 : timeout);
        const query = repeat("eligible", options.eligible);
        const init = { signal, headers: tag ? { "If-None-Match": tag } : undefined };
        const response = await request(options, `pools/${encodeURIComponent(pool)}/deck`, query, init);
        if (response.status !== 304) {
          const deck = await answer(response);
          if (deck.schema !== 1) throw new Error("this is no deck that this client can read");
          if (deck.warning && deck.warning !== sampler.deck?.warning) warn(deck.warning);
          sampler.deck = deck;
          tag = response.headers.get("ETag") ?? "";
        }
        sampler.error = null;
      } catch (error) {
        if (!sampler.error) warn(`cannot follow the pool '${pool}'. ${error}`);
        sampler.error = `${error}`;
      }
    },
    draw(visitor, how = {}) {
      if (JUNK.test(`${visitor}`)) throw new TypeError(`'${visitor}' is not a visitor's id`);
      const now = Date.now();
      // Edge runtimes stop timers between requests.
      if (now >= due) sampler.refresh();
      return sampler.deck && deal(sampler.deck, `${visitor}`, how, now);
    },
    visit({ url = "", headers }, context) {
      /** @param {string} name */
      const header = (name) => `${Object(headers).get?.(name) ?? Object(headers)[name] ?? ""}`;
      const [visitor = newId(), keep] = [VISITOR, PAGE + pool].map((name) => readCookie(header("cookie"), name));
      const page = sampler.draw(visitor, { context, keep, preview: previewIn(url.replace(/^[^?]*/, ""), pool) });
      if (!page?.token) return { page, cookies: [] };
      page.impression.user_agent = header("user-agent");
      return { page, cookies: [cookie(VISITOR, visitor, domain), cookie(PAGE + pool, page.token, domain)] };
    },
    close() {
      clearInterval(timer);
      due = Infinity;
    },
  };
  await sampler.refresh();
  return sampler;
}

// One document has one visitor and one answer on consent, however many clients it starts.
let ownVisitor = "";
/** @type {boolean | undefined} */
let consented;
/** @type {(() => void)[]} */
const held = [];

/** @param {string} [written] */
function documentCookies(written) {
  try {
    if (written) document.cookie = written;
    return document.cookie;
  } catch {
    return "";
  }
}

/** Calls back now, and whenever there may be more to see. @param {() => void} look */
function watch(look) {
  const stop = new AbortController();
  const observer = new MutationObserver(look);
  observer.observe(document, { childList: true, characterData: true, subtree: true });
  for (const type of ["readystatechange", "visibilitychange"]) document.addEventListener(type, look, { signal: stop.signal });
  look();
  return () => {
    stop.abort();
    observer.disconnect();
  };
}

/** Each element that is marked as a slot of the page, with its line. @param {T.Page} page */
function elementsOf(page) {
  /** @type {Map<Element, string>} */
  const found = new Map();
  for (const [slot, lines] of [["", page.lines], ...Object.entries(page.slots)]) {
    const marked = [...document.querySelectorAll(`[data-copy-slot="${CSS.escape(`${slot}`)}"]`)];
    const ours = marked.filter((each) => (each.closest("[data-copy-pool]")?.getAttribute("data-copy-pool") ?? page.pool) === page.pool);
    if (lines.length) for (const [at, each] of ours.entries()) found.set(each, lines[at % lines.length]);
  }
  return found;
}

/** @param {string} text */
function announcePreview(text) {
  const banner = document.createElement("div");
  banner.role = "status";
  banner.textContent = `Preview, nothing is logged: ${text}`;
  banner.style.cssText = "position:fixed;inset:auto 0 0;z-index:2147483647;padding:8px;background:#222;color:#fff;font:14px system-ui";
  document.documentElement.append(banner);
}

/** @type {typeof T.start} */
export function start(options) {
  const { pool, veil, domain, track, identify } = options;
  ownVisitor ||= readCookie(documentCookies(), VISITOR) ?? newId();
  if (!options.waitForConsent) consented ??= true;

  /** @type {(name: string, value: string) => void} */
  function store(name, value) {
    // Safari keeps a script's cookie for a week, so one that a server has set is left alone.
    if (veil || readCookie(documentCookies(), name) !== value) documentCookies(cookie(name, value, domain));
  }

  /** @type {(event: T.Event, toVendor: () => unknown, page?: T.Page) => void} */
  function log(event, toVendor, page) {
    if (consented === false || /[?&]preview\./.test(location.search)) return;
    const whole = { visitor: client.visitor, ...event, time: Date.now(), user_agent: navigator.userAgent };
    held.push(async () => {
      if (!options.visitor) store(VISITOR, ownVisitor);
      if (page) store(PAGE + page.pool, page.token);
      track ? toVendor() : send(options, whole);
    });
    if (consented) client.consent(true);
  }

  /** @type {T.Client} */
  const client = {
    get visitor() {
      return options.visitor ?? ownVisitor;
    },
    async draw(pool, { context = {}, eligible, timeout = 400 } = {}) {
      const preview = previewIn(location.href, pool);
      const query = [
        ["visitor", client.visitor],
        ["keep", readCookie(documentCookies(), PAGE + pool) ?? ""],
        ...Object.entries(context).map(([name, value]) => [`context.${name}`, `${value}`]),
        ...repeat("eligible", eligible),
        ...preview.map((line) => ["preview", line]),
      ];
      const signal = AbortSignal.timeout(preview.length ? 10000 : timeout);
      try {
        const page = await answer(await request(options, `pools/${encodeURIComponent(pool)}/draw`, query, { signal }));
        if (page.warning) warn(page.warning);
        return page;
      } catch (error) {
        warn(`no page was drawn. ${error}${error instanceof TypeError ? `; is ${location.origin} in http.origins?` : ""}`);
        if (preview.length) announcePreview(`${error}`);
        return null;
      }
    },
    shown(page) {
      if (page?.preview) announcePreview(page.warning ?? page.lines.join(", "));
      if (!page || page.preview) return () => {};
      if (!options.visitor) ownVisitor = page.visitor;
      const inView = new IntersectionObserver((entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        stop();
        const placed = [...elementsOf(page).values()];
        const lines = page.lines.filter((line) => placed.includes(line) && (!veil || page.text[line] !== null));
        const absent = page.lines.filter((line) => !lines.includes(line));
        if (absent.length) warn(`not logged, for want of a text or of an element with data-copy-slot: ${absent}`);
        if (lines.length) log({ ...page.impression, lines }, () => track?.("Copy Shown", { ...page.properties, lines }), page);
      });
      const unwatch = watch(() => {
        if (!document.hidden && document.readyState !== "loading") for (const each of elementsOf(page).keys()) inView.observe(each);
      });
      const stop = () => {
        unwatch();
        inView.disconnect();
      };
      return stop;
    },
    link: (user, more) => log({ type: "link", user, ...more }, () => identify?.(user)),
    outcome: (name, more) => log({ type: "outcome", name, ...more }, () => track?.(name, { ...more })),
    consent(given) {
      consented = !!given;
      for (const act of held.splice(0)) if (given) act();
      if (!given) for (const [name] of documentCookies().matchAll(/\bstream_app_[^=;]+/g)) store(decodeURIComponent(name), "");
    },
  };

  if (pool && veil) {
    client.draw(pool, { ...options, timeout: 10000 }).then((page) => {
      // Once the veil is off, the visitor may have read the page's own copy.
      if (page && (page.preview || !veil.disabled)) {
        const filled = new WeakSet();
        watch(() => {
          for (const [element, line] of elementsOf(page)) {
            const text = page.text[line];
            if (text !== null && !filled.has(element) && element.textContent !== text) element.textContent = text;
            // Until then, the parser may add more of the page's own text.
            if (document.readyState !== "loading") filled.add(element);
          }
        });
        client.shown(page);
      } else if (page) warn("the page came too late to be shown");
      veil.disabled = true;
    });
  }
  return client;
}
