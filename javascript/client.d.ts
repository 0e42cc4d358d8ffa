/** The stream-app client, for browsers, Node and edge runtimes. */

export interface Service {
  /** Its address, such as "https://copy.example.com". */
  url: string;
  /** The write key, if it has keys. That key may be public. */
  key?: string;
}

export type Id = string | number;
/** A value for each variate that the pool declares, such as `{ device: "mobile" }`. */
export type Context = Record<string, string | number | boolean>;

/** A native event. `send` gives it an `id` and a `time` if it has none. */
export interface NativeEvent {
  type: "impression" | "link" | "outcome" | "preview";
  visitor?: Id;
  user?: Id;
  account?: Id;
  name?: string;
  value?: number;
  [field: string]: unknown;
}

/** A drawn page. It is plain data, so a server can pass it to a browser as JSON. */
export interface Page {
  pool: string;
  version: number;
  visitor: string;
  holdout: boolean;
  /** Line ids, in the settings' order. */
  lines: string[];
  /** The exact chance that each of `lines` had of being drawn. Null for a preview, or if a token did not tell. */
  propensities: number[] | null;
  /** The ids by slot. Empty if the pool has no slots. */
  slots: Record<string, string[]>;
  /** Each line's text, where the settings give one. */
  text: Record<string, string | null>;
  /** Pass it as `keep` to get this page again. */
  token: string;
  /** Its lines were chosen by hand, so it has no token, and nothing is logged for it. */
  preview: boolean;
  /** Names a line that was asked for and cannot be shown. */
  warning?: string;
  /** For an analytics vendor's `track()`. */
  properties: Record<string, unknown>;
  /** What to `send` once the page is shown. */
  impression: NativeEvent;
}

/**
 * Logs an event, trying again for half a minute while the service is away.
 * It never rejects: it gives false and warns if the event was not logged.
 */
export function send(service: Service, event: NativeEvent): Promise<boolean>;

/** A line's text, escaped for a web page, with its emphasis and line breaks as `em`, `strong` and `br`. */
export function html(text: string): string;

/**
 * For a server: keeps a pool's policy up to date, and draws from it with no request.
 * It waits for the first answer, and never rejects. Call it once for each pool, and share the sampler.
 */
export function follow(options: FollowOptions): Promise<Sampler>;

export interface FollowOptions extends Service {
  pool: string;
  /** The only lines that this sampler may draw. */
  eligible?: string[];
  /** Milliseconds between requests; 5,000 by default. */
  every?: number;
  /** Milliseconds to wait for the first policy; 2,000 by default. */
  timeout?: number;
  /** A saved `sampler.policy`, to draw from until the service answers. */
  fallback?: Policy;
  /** The cookies' domain, if subdomains are to share them. */
  domain?: string;
  /** `visit` gives no cookies until the browser's client has been told `consent(true)`. */
  waitForConsent?: boolean;
}

export interface DrawOptions {
  context?: Context;
  /** The only lines that this visitor may see, in place of the sampler's `eligible`. */
  eligible?: string[];
  /** The token of this visitor's last page. */
  keep?: string;
  /** Lines to show instead, on a page that logs nothing. */
  preview?: string[];
}

/** A Fetch `Request`, or a request of Node or Express. */
export interface IncomingRequest {
  url?: string;
  headers: { get(name: string): string | null } | Record<string, string | string[] | undefined>;
}

export interface Sampler {
  policy: Policy | null;
  /** Why the service cannot be read just now, if it cannot. */
  error: string | null;
  /** Null while there is no policy: show your own copy. Throws if `visitor` is no id, such as `undefined`. */
  draw(visitor: Id, options?: DrawOptions): Page | null;
  /**
   * Draws by the request's cookies and preview link. Send each of `cookies` as a `Set-Cookie` header.
   * `mayLog` is false with no page, in a preview, and without consent. A visitor who first came while the service was
   * away gets no page for one window, and so keeps your own copy.
   */
  visit(request: IncomingRequest, context?: Context): { page: Page | null; cookies: string[]; mayLog: boolean };
  /** Asks for a newer policy if one is due. Pass it to `waitUntil` where a runtime stops between requests. */
  refresh(): Promise<void>;
  /** Stops following. Draws go on from the last policy. */
  close(): void;
}

/** The answer of `GET /pools/<pool>/policy`, which the manual's page on the policy describes. */
export interface Policy {
  schema: 2;
  pool: string;
  version: number;
  seed: number;
  window_ms: number;
  ship: boolean;
  slots: string[];
  lines: { id: string; slot: string | null; text: string | null; code: string; fixed: boolean }[];
  /** The chance of each of `lines` to be on a page, outside the holdout. */
  shares: number[];
  floors: number[];
  preferences: number[];
  holdout: number;
  holdout_shares: number[];
  variates: { name: string; values: string[] }[];
  contexts: { values: string[]; shares: number[]; preferences: number[] }[];
  overall?: Policy | null;
}

/** For a browser. The manual's script tag calls it for you. */
export function start(options: StartOptions): Client;

export interface RequestOptions {
  context?: Context;
  /** The only lines that this visitor may see. */
  eligible?: string[];
}

export interface StartOptions extends Service, RequestOptions {
  /** With `veil`: the pool whose copy goes into the elements that have `data-copy-slot`. */
  pool?: string;
  /** The style sheet that hides those elements. If they are on show before the page has come, their copy stays. */
  veil?: { disabled: boolean };
  /** Sets no cookie and logs nothing until `consent(true)`. */
  waitForConsent?: boolean;
  /** Until consent, `sessionStorage` notes which copy was shown, with no id. False stores not even that. */
  tabStorage?: boolean;
  /** The cookies' domain, if subdomains are to share them. */
  domain?: string;
  /** Your own id for this browser, in place of the client's. */
  visitor?: string;
  /** Takes impressions and outcomes, in place of the service. */
  track?(name: string, properties: Record<string, unknown>): unknown;
  /** With `track`: takes links. */
  identify?(user: Id): unknown;
}

export interface Client {
  /** This browser's id, for your server to link or to credit. */
  readonly visitor: string;
  /** Asks the service for this visitor's page. Null if none comes within `timeout` milliseconds, 350 by default. */
  draw(pool: string, options?: RequestOptions & { timeout?: number }): Promise<Page | null>;
  /**
   * Logs each of the page's slots once an element with its name as `data-copy-slot` is in view, and keeps the page
   * in a cookie. Returns a function that calls this off.
   */
  shown(page: Page | null): () => void;
  /** Says who this visitor is, at sign-up and at login. */
  link(user: Id, more?: { account?: Id }): void;
  outcome(name: string, more?: { value?: number; user?: Id; account?: Id; id?: Id }): void;
  /**
   * True logs what was held back. Anything else deletes the id, logs no more in any tab, and drops what was held back,
   * but for impressions: a visitor who agrees later in the same tab has still seen them.
   */
  consent(given: boolean): void;
}
