// The client in a browser: it shows a page, and logs each slot as it is seen.

import type { Client, Page, StartOptions } from "./client.d.ts";
import { type Draw, journeyOf, UNSENT } from "./journey.ts";
import { ANSWER_MS, answerOf, isFinal, request, warn } from "./service.ts";
import {
  announcePreview,
  elementsOf,
  fill,
  isLoading,
  markedElements,
  poolOf,
  slotOf,
  watch,
  whenSeen,
} from "./slots.ts";
import { attempt, keysIn, read, visitorCookies, write } from "./storage.ts";
import { BY_SERVER, OWN_COPY, PREVIEW_COOKIE, VISITOR_COOKIE } from "./visitors.ts";

const UNSENT_MS = 7 * 86_400_000;
const RENEWAL_PAUSE_MS = 100;

/** What the pasted tag has begun. */
export interface Handover {
  draw: Draw;
  /** Set once the service has answered in time, or has refused. */
  isAnswered?: boolean;
}

const hinted = new Set<string>();
let renewal: number | undefined;
let renewed = "";
let catchUp: (() => void) | undefined;

export function start(options: StartOptions, handover?: Handover): Client {
  const { pool, veil, domain } = options;
  const journey = journeyOf(options);
  const { view } = journey;

  function announce(text?: string) {
    if (journey.preview() || text) announcePreview(endPreview, text);
  }

  function endPreview() {
    write(PREVIEW_COOKIE, "", domain);
    const address = new URL(location.href);
    for (const [name] of [...address.searchParams]) if (name.startsWith("preview.")) address.searchParams.delete(name);
    history.replaceState(history.state, "", address);
    location.reload();
  }

  /** Safari cuts short the life of a cookie that a script has set, so the service sets ours again where it can. */
  function renewCookies() {
    const names = visitorCookies();
    const state = `${names.map(read)}`;
    if (!journey.mayLog() || state === renewed) return;
    renewed = state;
    const service = new URL(options.url, location.href).hostname;
    const shared = isWithin(location.hostname, domain) ? domain : undefined;
    if (service === location.hostname || isWithin(service, shared)) {
      const init = { method: "POST", mode: "no-cors", credentials: "include", referrerPolicy: "origin" } as const;
      // The visitor may have refused meanwhile.
      request(options, "cookies", { domain: shared }, ANSWER_MS, init).then(journey.settle, () => {});
    } else if (veil && !view.visitor.startsWith(BY_SERVER)) {
      for (const name of names) write(name, read(name) ?? "", domain);
    }
  }

  function renewSoon() {
    clearTimeout(renewal);
    renewal = setTimeout(renewCookies, RENEWAL_PAUSE_MS);
  }

  function resend() {
    for (const key of journey.mayLog() ? keysIn(localStorage, UNSENT) : []) {
      const body = localStorage[key];
      if (Date.now() - JSON.parse(body).time > UNSENT_MS) localStorage.removeItem(key);
      else if (!view.sending[key]) journey.dispatch(key, body);
    }
  }

  function logSeen(page: Page, seen: string[]) {
    const lines = seen.filter((line) => !veil || page.text[line] !== null);
    const placed = [...elementsOf(page).values()].map(({ line }) => line);
    for (const line of seen) {
      if (!lines.includes(line)) hint(`${line} is not logged: it has no text`);
      else if (!placed.includes(line)) hint(`${line} has no element: mark one for each line that its slot picks`);
    }
    if (!lines.length) return;
    const propensities = page.propensities?.filter((_, at) => lines.includes(page.lines[at]));
    const part = { lines, ...(propensities && { propensities }) };
    journey.keep(page.pool, page.token);
    journey.log({ ...page.impression, ...part, visitor: undefined }, { ...page.properties, ...part });
    renewSoon();
  }

  /** No page comes if the service is away, or if it refuses, which is for the site's owner to mend. */
  async function receive(
    pool: string,
    draw: () => Draw,
    asked = draw(),
  ): Promise<{ page?: Page; isRefused?: boolean }> {
    let response = await asked.response;
    // Two tabs of a first visit have each made an id, and the cookie has kept one.
    if (response?.ok && asked.query.visitor !== journey.visitor()) response = await draw().response;
    try {
      if (!response) throw new Error("the service cannot be reached, or took too long");
      const page: Page = await answerOf(response);
      if (page.warning) warn(page.warning);
      return { page };
    } catch (error) {
      warn(`no page was drawn for '${pool}'. ${error}`);
      if (asked.query.preview) announce(`${error}`);
      return { isRefused: isFinal(response) && !response?.ok };
    }
  }

  async function show(pool: string, veil: { disabled: boolean }) {
    const draw = () => journey.draw(pool, options, ANSWER_MS);
    const tag = handover ?? { draw: draw() };
    view.slots[pool] = null;
    const { page, isRefused } = await receive(pool, draw, tag.draw);
    // With the veil off, the visitor may have read the site's own copy: here, or in another tab.
    const kept = journey.kept(pool);
    const keepsOwnCopy = kept !== tag.draw.query.keep && kept?.startsWith(OWN_COPY);
    const isLate = page && !page.preview && (keepsOwnCopy || (veil.disabled && elementsOf(page).size > 0));
    if (page && !isLate) {
      fill(page);
      client.shown(page);
    } else if (!isRefused) {
      if (isLate) warn("the page came too late to be shown");
      const stop = watch(() => {
        journey.keepOwnCopy(pool);
        if (journey.kept(pool)) queueMicrotask(() => stop());
      });
    } else if (keepsOwnCopy) journey.keep(pool, "");
    tag.isAnswered = isRefused || (page && !isLate);
    veil.disabled = true;
    if (!page) return;
    view.slots[pool] = Object.keys(page.slots);
    watch(() => hintAtStrays(view.slots));
    renewSoon();
  }

  const client: Client = {
    ...journey.calls,

    get visitor() {
      return journey.visitor();
    },

    async draw(pool, { timeout = 350, ...how } = {}) {
      const { page } = await receive(pool, () => journey.draw(pool, how, journey.preview() ? ANSWER_MS : timeout));
      return page ?? null;
    },

    shown(page) {
      if (page) view.slots[page.pool] = Object.keys(page.slots);
      if (page?.preview) announce(page.warning ?? page.lines.join(", "));
      if (!page || page.preview) return () => {};
      if (!options.visitor && page.visitor !== view.visitor) {
        view.visitor = page.visitor;
        // An id that `visit` has made gives way to another tab's. One that the site has chosen does not.
        if (!page.visitor.startsWith(BY_SERVER) && journey.mayLog()) write(VISITOR_COOKIE, page.visitor, domain);
      }
      return whenSeen(page, (lines) => logSeen(page, lines));
    },

    consent(given) {
      journey.calls.consent(given);
      catchUp?.();
      renewSoon();
    },
  };

  // A framework may call this on a server too, while it renders.
  if (typeof document === "undefined") return client;
  // Also when the page comes back from the back/forward cache, after an answer that was given on a later one.
  if (!catchUp) document.addEventListener("visibilitychange", () => catchUp?.());
  catchUp = () => {
    journey.settle();
    attempt(resend);
  };
  catchUp();
  announce();
  if (pool && veil) show(pool, veil);
  return client;
}

const isWithin = (host: string, domain?: string) =>
  !!domain && `.${host}`.endsWith(`.${domain.toLowerCase().replace(/^\./, "")}`);

function hint(problem: string) {
  if (!hinted.has(problem)) warn(problem);
  hinted.add(problem);
}

/** A slot with no element is on another page. An element with no slot is a mistake. */
function hintAtStrays(slotsByPool: Record<string, string[] | null>) {
  const known = Object.values(slotsByPool).flat();
  if (isLoading() || known.includes(null)) return;
  for (const element of markedElements()) {
    const [slot, pool] = [slotOf(element), poolOf(element)];
    if (pool && !(pool in slotsByPool)) hint(`data-copy-pool="${pool}" names no pool that has a tag on this page`);
    else if (slot && !known.includes(slot)) {
      hint(
        `data-copy-slot="${slot}" names no slot; ${known.length ? `use ${known.join(" or ")}` : "give it no value"}`,
      );
    }
  }
}
