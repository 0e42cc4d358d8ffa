// A visitor's journey through a site's pages and tabs: who it is, what it has agreed to, and what it has seen and done.
// Cookies are read when they are needed and never remembered, since another tab may change them at any time.
// The pasted tag has this module too, so that no call waits for client.js.

import type { Client, NativeEvent, RequestOptions, StartOptions } from "./client.d.ts";
import { FIRST_PAUSE_MS, poolPath, post, type Query, request, sleep, warn } from "./service.ts";
import { attempt, keysIn, read, visitorCookies, write } from "./storage.ts";
import {
  CONSENT_COOKIE,
  newId,
  OWN_COPY,
  PAGE_COOKIE,
  PREVIEW_COOKIE,
  pageCookie,
  previewIn,
  previewQuery,
  REFUSED,
  VISITOR_COOKIE,
} from "./visitors.ts";

export const UNSENT = "stream_app_unsent_";
/** These begin the keys of what waits for consent: impressions, and links and outcomes. */
const SEEN = "stream_app_seen_";
const DONE = "stream_app_done_";
const MOST_UNSENT = 50;
const LAST_PAUSE_MS = 600_000;

/** An event, and its properties for a vendor. */
type Message = [event: NativeEvent, properties?: object];

/** What all tags and clients in one document share. Pasted tags outlive releases, so only add to it. */
interface View {
  visitor: string;
  waitsForConsent?: boolean;
  /** The consent cookie as the document found it. A yes from before then is for the site to repeat. */
  earlierAnswer?: string;
  /** The answer that was given in this document, and the same again if no cookie can hold it. */
  answer?: string;
  unstoredAnswer?: string;
  preview?: string;
  /** For what the tab's storage cannot or may not hold. */
  memory: Record<string, string>;
  /** The keys of the events that this document is still trying to send. */
  sending: Record<string, boolean>;
  /** The document's pools, each with its slots once they are known. */
  slots: Record<string, string[] | null>;
}

declare global {
  var streamAppView: View | undefined;
}

export type Journey = ReturnType<typeof journeyOf>;
export type Draw = ReturnType<Journey["draw"]>;

const hold = (store: Record<string, string>, key: string, message: Message) =>
  attempt(() => (store[key] ??= JSON.stringify(message)));

export function journeyOf(options: StartOptions) {
  const { domain, track, identify } = options;
  globalThis.streamAppView ??= {
    visitor: newId(),
    earlierAnswer: read(CONSENT_COOKIE),
    preview: read(PREVIEW_COOKIE),
    memory: {},
    sending: {},
    slots: {},
  };
  const view = globalThis.streamAppView;
  view.waitsForConsent ||= options.waitForConsent;
  /** Until the visitor has agreed once, this has only the copy that was shown. */
  const tab: Record<string, string> = (options.tabStorage !== false && attempt(() => sessionStorage)) || view.memory;

  const answer = () => read(CONSENT_COOKIE) ?? view.unstoredAnswer;
  const isRefused = () => (answer() ?? view.answer) === REFUSED;
  const isAgreed = () => !view.waitsForConsent || (!!answer() && answer() !== view.earlierAnswer);
  const mayLog = () => !preview() && !isRefused() && isAgreed();
  const kept = (pool: string): string | undefined => tab[pageCookie(pool)] ?? read(pageCookie(pool));

  /** A document that has been a preview stays one, whatever becomes of its address, and so do the next ones. */
  function preview() {
    const asked = previewQuery(globalThis.location?.search ?? "");
    if (asked && asked !== view.preview) write(PREVIEW_COOKIE, asked, domain);
    view.preview = asked || view.preview;
    return view.preview;
  }

  function visitor() {
    if (options.visitor) return options.visitor;
    const stored = read(VISITOR_COOKIE);
    if (stored) view.visitor = stored;
    else if (mayLog()) write(VISITOR_COOKIE, view.visitor, domain);
    return view.visitor;
  }

  function keep(pool: string, token: string) {
    // Written again by script, a cookie that a header has set would be Safari's to cut short.
    if (preview() || kept(pool) === token) return;
    if (mayLog()) write(pageCookie(pool), token, domain);
    else attempt(() => (tab[pageCookie(pool)] = token));
  }

  function log(event: NativeEvent, properties?: object) {
    settle();
    const message: Message = [{ id: newId(), ...event, time: Date.now() }, properties];
    if (mayLog()) deliver(message);
    else if (preview()) return;
    // Many banners say no until they are answered, and a later yes needs the impression.
    else if (event.type === "impression") hold(tab, `${SEEN}${event.pool} ${event.lines}`, message);
    // These name people, so they outlast the page only for one who has agreed, and whose banner has yet to say so again.
    else if (!isRefused()) hold(answer() ? tab : view.memory, DONE + newId(), message);
  }

  async function deliver([event, properties]: Message) {
    try {
      const whose = { visitor: visitor(), user_agent: navigator.userAgent };
      if (!track) await dispatch(UNSENT + newId(), JSON.stringify({ ...event, ...whose }));
      else if (event.type !== "link") await track(event.name ?? "Copy Shown", { ...properties });
      else if (identify) await identify(event.user as string);
      else warn("a link was not logged: `track` needs `identify` beside it");
    } catch (error) {
      warn(`an event was not logged. ${error}`);
    }
  }

  /** The event is stored until the service has answered, so that a later page can send what this one could not. */
  async function dispatch(key: string, body: string) {
    view.sending[key] = true;
    attempt(() => keysIn(localStorage, UNSENT).length < MOST_UNSENT && localStorage.setItem(key, body));
    const answered = answer();
    // A refusal drops the event for good, even if a yes follows before the next try.
    const isWanted = () => answer() === answered || attempt(() => localStorage[key]);
    for (let pause = FIRST_PAUSE_MS; pause < LAST_PAUSE_MS && mayLog() && isWanted(); pause *= 2) {
      if (await post(options, body).catch((error) => warn(`an event was not logged. ${error}`) ?? true)) {
        return attempt(() => localStorage.removeItem(key));
      }
      await sleep(pause);
    }
    view.sending[key] = false;
  }

  /** Brings what is stored and held into line with the latest answer, which may be another tab's. */
  function settle() {
    if (isRefused()) {
      take(DONE);
      for (const name of visitorCookies()) {
        if (name !== VISITOR_COOKIE) attempt(() => (tab[name] ??= read(name) ?? ""));
        write(name, "", domain);
      }
      attempt(() => keysIn(localStorage, UNSENT).map((key) => localStorage.removeItem(key)));
    } else if (mayLog()) {
      for (const key of keysIn(tab, PAGE_COOKIE)) {
        // The tab in which the visitor agreed has the first say.
        if (view.answer || !read(key)) write(key, tab[key], domain);
        delete tab[key];
      }
      for (const message of [...take(SEEN), ...take(DONE)]) attempt(() => deliver(JSON.parse(message)));
    }
  }

  const take = (prefix: string) =>
    [tab, view.memory].flatMap((store) =>
      keysIn(store, prefix).map((key) => {
        const message = store[key];
        delete store[key];
        return message;
      }),
    );

  /** The response is null if none came in time. */
  function draw(pool: string, { context = {}, eligible }: RequestOptions, ms: number) {
    const query: Query = { visitor: visitor(), keep: kept(pool), eligible, preview: previewIn(preview(), pool) };
    for (const name in context) query[`context.${name}`] = context[name]?.toString();
    return { query, response: request(options, poolPath(pool, "draw"), query, ms).catch(() => null) };
  }

  /** To call while slots are on show with no page drawn. A visitor who has a page keeps that. */
  function keepOwnCopy(pool: string) {
    const isNew = (kept(pool) || OWN_COPY).startsWith(OWN_COPY);
    if (isNew && document.querySelector("[data-copy-slot]")) keep(pool, OWN_COPY + Date.now());
  }

  /** A site's own fields, such as a file's type and name, must not make it another event. */
  function logCall(event: NativeEvent, more: object = {}) {
    if (typeof more === "object") return log({ ...more, ...event }, more);
    warn(`'${more}' is left out: write fields like { value: 49 }`);
    log(event);
  }

  const calls: Pick<Client, "link" | "outcome" | "consent"> = {
    link: (user, more) => logCall({ type: "link", user }, more),
    outcome: (name, more) => logCall({ type: "outcome", name }, more),
    consent(given) {
      // A banner's "denied", or a stored "false", must not pass for a yes.
      if (given && given !== true) warn(`consent is true or false, so '${given}' is taken as false`);
      view.answer = given === true ? `${Date.now()}` : REFUSED;
      if (!write(CONSENT_COOKIE, view.answer, domain)) view.unstoredAnswer = view.answer;
      settle();
    },
  };

  if (preview()) write(PREVIEW_COOKIE, view.preview as string, domain);
  return { view, calls, mayLog, preview, visitor, kept, keep, keepOwnCopy, log, dispatch, settle, draw };
}
