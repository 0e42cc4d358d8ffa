// The client on a server.

import type { FollowOptions, IncomingRequest, Sampler } from "./client.d.ts";
import { deal } from "./deck.ts";
import { ANSWER_MS, answerOf, poolPath, request, warn } from "./service.ts";
import { cookie, isJunk, newId, pageCookie, previewIn, readCookie, VISITOR_COOKIE } from "./visitors.ts";

export async function follow(options: FollowOptions): Promise<Sampler> {
  const { pool, eligible, every = 5_000, timeout = 2_000 } = options;
  // Browsers would silently drop the cookies, and every view would be a new visitor.
  const domain = options.domain?.match(/^[\w.-]+$/)?.[0];
  if (options.domain && !domain) warn(`\`domain\` is ignored: write it like example.com, not '${options.domain}'`);
  let due = 0;
  let asked = 0;
  let taken = 0;
  let tag: string | null = null;

  async function fetchDeck() {
    const turn = ++asked;
    const headers = tag ? { "If-None-Match": tag } : undefined;
    const ms = turn > 1 ? ANSWER_MS : timeout;
    const response = await request(options, poolPath(pool, "deck"), { eligible }, ms, { headers });
    if (response.status === 304) return;
    const deck = await answerOf(response);
    if (deck.schema !== 1) throw new Error("this client cannot read the deck");
    // The latest request decides, and not the highest version, which a restored backup would lower.
    if (turn < taken) return;
    if (deck.warning && deck.warning !== sampler.deck?.warning) warn(deck.warning);
    [sampler.deck, tag, taken] = [deck, response.headers.get("ETag"), turn];
  }

  const sampler: Sampler = {
    deck: options.fallback ?? null,
    error: null,

    async refresh() {
      if (Date.now() < due) return;
      due = Date.now() + every;
      try {
        await fetchDeck();
        sampler.error = null;
      } catch (error) {
        if (!sampler.error) warn(`cannot follow the pool '${pool}'. ${error}`);
        sampler.error = `${error}`;
      }
    },

    draw(visitor, how = {}) {
      if (isJunk(`${visitor}`)) throw new TypeError(`'${visitor}' is not a visitor's id`);
      const now = Date.now();
      // Edge runtimes stop timers between requests.
      if (now >= due) sampler.refresh();
      return sampler.deck && deal(sampler.deck, `${visitor}`, how, now);
    },

    visit(incoming, context) {
      const cookies = header(incoming, "cookie");
      const visitor = readCookie(cookies, VISITOR_COOKIE) ?? newId();
      const keep = readCookie(cookies, pageCookie(pool));
      const page = sampler.draw(visitor, { context, keep, preview: previewIn(incoming.url ?? "", pool) });
      if (!page?.token) return { page, cookies: [] };
      page.impression.user_agent = header(incoming, "user-agent");
      return { page, cookies: [cookie(VISITOR_COOKIE, visitor, domain), cookie(pageCookie(pool), page.token, domain)] };
    },

    close() {
      clearInterval(timer);
      due = Infinity;
    },
  };

  const timer = setInterval(sampler.refresh, every / 4);
  // In Node, a timer would keep the process from ending.
  Object(timer).unref?.();
  await sampler.refresh();
  return sampler;
}

const header = ({ headers }: IncomingRequest, name: string): string =>
  (typeof headers.get === "function" ? headers.get(name) : Object(headers)[name]) ?? "";
