// The client on a server.

import type { FollowOptions, IncomingRequest, Sampler } from "./client.d.ts";
import { asPolicy } from "./decks.ts";
import { drawPage, idsOf } from "./drawing.ts";
import { ANSWER_MS, answerOf, isFinal, poolPath, request, warn } from "./service.ts";
import {
  BY_SERVER,
  CONSENT_COOKIE,
  cookie,
  isJunk,
  newId,
  OWN_COPY,
  PREVIEW_COOKIE,
  pageCookie,
  previewIn,
  previewQuery,
  REFUSED,
  readCookie,
  VISITOR_COOKIE,
} from "./visitors.ts";

export async function follow(options: FollowOptions): Promise<Sampler> {
  const { pool, eligible, every = 5_000, timeout = 2_000 } = options;
  // Browsers would silently drop the cookies, and every view would be a new visitor.
  const domain = options.domain?.match(/^[\w.-]+$/)?.[0];
  if (options.domain && !domain) warn(`\`domain\` is ignored: write it like example.com, not '${options.domain}'`);
  let due = 0;
  let asked = 0;
  let taken = 0;
  let ended = 0;
  let tag: string | null = null;
  let hasAnswered = false;

  async function fetchPolicy(turn: number) {
    const headers = tag ? { "If-None-Match": tag } : undefined;
    const ms = turn > 1 ? ANSWER_MS : timeout;
    const response = await request(options, poolPath(pool, "policy"), {}, ms, { headers });
    hasAnswered = isFinal(response);
    if (response.status === 304) return;
    const policy = await answerOf(response);
    if (policy.schema !== 2) throw new Error("this client cannot read the policy");
    // The latest request decides, and not the highest version, which a restored backup would lower.
    if (turn < taken) return;
    const unknown = eligible?.find((id) => !idsOf(policy).includes(`${id}`.normalize()));
    if (unknown && !taken) warn(`\`eligible\` names '${unknown}', which is not a live line of the pool '${pool}'`);
    [sampler.policy, tag, taken] = [policy, response.headers.get("ETag"), turn];
  }

  /** As with the tag, for one window. Nobody keeps it for a refusal, which is for the site's owner to mend. */
  function ownCopyKept(keep?: string) {
    const { policy } = sampler;
    if (!keep?.startsWith(OWN_COPY)) return keep || policy || hasAnswered ? undefined : OWN_COPY + Date.now();
    const age = Math.abs(Date.now() - +keep.slice(OWN_COPY.length));
    return !policy || (!policy.ship && age < policy.window_ms) ? keep : undefined;
  }

  const sampler: Sampler = {
    policy: options.fallback ? asPolicy(options.fallback) : null,
    error: null,

    async refresh() {
      if (Date.now() < due) return;
      due = Date.now() + every;
      const turn = ++asked;
      const error = await fetchPolicy(turn).then(() => null, String);
      // A request that a later one has overtaken says nothing of the service now.
      if (turn < ended) return;
      if (error && !sampler.error) warn(`cannot follow the pool '${pool}'. ${error}`);
      [sampler.error, ended] = [error, turn];
    },

    draw(visitor, how = {}) {
      if (isJunk(`${visitor}`)) throw new TypeError(`'${visitor}' is not a visitor's id`);
      const now = Date.now();
      // Edge runtimes stop timers between requests.
      if (now >= due) sampler.refresh();
      return (
        sampler.policy && drawPage(sampler.policy, `${visitor}`, { ...how, eligible: how.eligible ?? eligible }, now)
      );
    },

    visit(incoming, context) {
      const cookies = header(incoming, "cookie");
      const visitor = readCookie(cookies, VISITOR_COOKIE) ?? BY_SERVER + newId();
      const keep = readCookie(cookies, pageCookie(pool));
      const preview = previewQuery(incoming.url ?? "") || readCookie(cookies, PREVIEW_COOKIE);
      const answer = readCookie(cookies, CONSENT_COOKIE) ?? (options.waitForConsent && REFUSED);
      const own = preview ? undefined : ownCopyKept(keep);
      const page = own ? null : sampler.draw(visitor, { context, keep, preview: previewIn(preview, pool) });
      const token = own ?? page?.token;
      if (!token || preview || answer === REFUSED) return { page, cookies: [], mayLog: false };
      if (page) page.impression.user_agent = header(incoming, "user-agent");
      const kept = [cookie(VISITOR_COOKIE, visitor, domain), cookie(pageCookie(pool), token, domain)];
      return { page, cookies: kept, mayLog: !!page };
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
