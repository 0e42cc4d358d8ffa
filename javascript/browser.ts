// The client in a browser.

import type { Client, NativeEvent, Page, StartOptions } from "./client.d.ts";
import { ANSWER_MS, answerOf, poolPath, type Query, request, send, warn } from "./service.ts";
import { announcePreview, elementsOf, fill, whenSeen } from "./slots.ts";
import { cookie, newId, pageCookie, previewIn, readCookie, VISITOR_COOKIE } from "./visitors.ts";

// A document has one visitor and one answer on consent, however many clients it starts.
let ownVisitor = "";
let consented: boolean | undefined;
let waitsForConsent = false;
let held: { act: () => void; page?: Page }[] = [];

export function start(options: StartOptions): Client {
  const { pool, veil, domain, track, identify } = options;
  ownVisitor ||= readCookie(cookies(), VISITOR_COOKIE) ?? newId();
  waitsForConsent ||= !!options.waitForConsent;

  function store(name: string, value: string) {
    // Safari keeps a script's cookie for a week. So ours is renewed, and one that a server may have set is left alone.
    if (!veil && readCookie(cookies(), name) === value) return;
    const isKept = () => cookies().includes(`${name}=`);
    const fits = `.${location.hostname}`.endsWith(`.${domain?.toLowerCase().replace(/^\./, "")}`);
    cookies(cookie(name, value, domain));
    // A browser silently drops a cookie for a domain that is not the site's, and every view would be a new visitor.
    if (!domain || (fits && isKept() === !!value)) return;
    cookies(cookie(name, value));
    if (value && isKept())
      warn(`${name} is kept for ${location.hostname} alone, as \`domain\` cannot be '${domain}' here`);
  }

  function log(event: NativeEvent, toVendor: () => unknown, page?: Page) {
    if ((consented === false && !page) || /[?&]preview\./.test(location.search)) return;
    const dated = { ...event, visitor: page?.visitor ?? client.visitor, time: Date.now() };
    const act = async () => {
      if (!options.visitor) store(VISITOR_COOKIE, ownVisitor);
      if (page) store(pageCookie(page.pool), page.token);
      try {
        await (track ? toVendor() : send(options, { ...dated, user_agent: navigator.userAgent }));
      } catch (error) {
        warn(`an event was not logged. ${error}`);
      }
    };
    (consented ?? !waitsForConsent) ? act() : held.push({ act, page });
  }

  function logImpression(page: Page) {
    const placed = [...elementsOf(page).values()];
    const lines = page.lines.filter((line) => placed.includes(line) && !(veil && page.text[line] === null));
    const absent = page.lines.filter((line) => !lines.includes(line));
    if (absent.length) warn(`${absent} is not logged: it has no text, or no element has its data-copy-slot`);
    if (!lines.length) return;
    log({ ...page.impression, lines }, () => track?.("Copy Shown", { ...page.properties, lines }), page);
  }

  const client: Client = {
    get visitor() {
      return options.visitor ?? ownVisitor;
    },

    async draw(pool, { context = {}, eligible, timeout = 350 } = {}) {
      const preview = previewIn(location.search, pool);
      const query: Query = {
        visitor: client.visitor,
        keep: readCookie(cookies(), pageCookie(pool)),
        eligible,
        preview,
      };
      for (const name in context) query[`context.${name}`] = context[name]?.toString();
      try {
        const page = await answerOf(
          await request(options, poolPath(pool, "draw"), query, preview ? ANSWER_MS : timeout),
        );
        if (page.warning) warn(page.warning);
        return page;
      } catch (error) {
        // A browser hides the reason for a refusal by CORS.
        warn(`no page was drawn. ${error}${error instanceof TypeError ? "; is this site in http.origins?" : ""}`);
        if (preview) announcePreview(`${error}`);
        return null;
      }
    },

    shown(page) {
      if (page?.preview) announcePreview(page.warning ?? page.lines.join(", "));
      if (!page || page.preview) return () => {};
      // On a first visit, a server may have chosen the id.
      if (!options.visitor) ownVisitor = page.visitor;
      return whenSeen(page, () => logImpression(page));
    },

    link: (user, more) => log({ type: "link", user, ...more }, () => (identify ?? noIdentify)(user)),
    outcome: (name, more) => log({ type: "outcome", name, ...more }, () => track?.(name, { ...more })),

    consent(given) {
      // A banner's "denied", or a stored "false", must not pass for a yes.
      consented = given === true;
      if (given && !consented) warn(`consent is true or false, so '${given}' is taken as false`);
      if (consented) for (const { act } of held.splice(0)) act();
      else {
        // Many banners say no until they are answered, and a later yes needs the impression.
        held = held.filter(({ page }) => page);
        for (const [name] of cookies().matchAll(/\bstream_app_[^=;]+/g)) store(name, "");
      }
    },
  };

  if (pool && veil) {
    client.draw(pool, { ...options, timeout: ANSWER_MS }).then((page) => {
      // Once the veil is off, the visitor may have read the page's own copy.
      if (page && (page.preview || !veil.disabled)) {
        fill(page);
        client.shown(page);
      } else if (page) warn("the page came too late to be shown");
      veil.disabled = true;
    });
  }
  return client;
}

const noIdentify = () => warn("a link was not logged: `track` needs `identify` beside it");

/** The document's cookies, after writing one if it is given. Where storage is blocked, there are none. */
function cookies(written?: string) {
  try {
    // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API is missing on plain HTTP, and is not synchronous.
    if (written) document.cookie = written;
    return document.cookie;
  } catch {
    return "";
  }
}
