// What a server and a browser both read of a visitor: its cookies, and a preview link.

export const VISITOR_COOKIE = "stream_app_visitor";
export const PAGE_COOKIE = "stream_app_page_";
/** The latest answer, for other tabs and for servers: REFUSED, or the time of a yes. */
export const CONSENT_COOKIE = "stream_app_consent";
export const PREVIEW_COOKIE = "stream_app_preview";
export const REFUSED = "no";
/** Begins the ids that a server has made, and so has set by header. */
export const BY_SERVER = "s.";
/** With the time, this is kept in place of a token for a visitor who first saw the site's own copy. */
export const OWN_COPY = "own.";
// 400 days, the longest that browsers allow.
const COOKIE_SECONDS = 34_560_000;
const PREVIEW_SECONDS = 1_800;
const JUNK = /^(null|undefined|anonymous|none|nan|\[object object]|\s*|0{8}-[0-]{27})$/i;

export const isJunk = (id: string) => JUNK.test(id);

// `randomUUID` is missing on plain HTTP.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (bits) => bits.toString(36)).join("-");

export const pageCookie = (pool: string) => PAGE_COOKIE + encodeURIComponent(pool);

/** An empty value deletes the cookie. */
export function cookie(name: string, value: string, domain?: string) {
  const seconds = !value ? 0 : name === PREVIEW_COOKIE ? PREVIEW_SECONDS : COOKIE_SECONDS;
  return `${name}=${value}; Path=/; SameSite=Lax; Max-Age=${seconds}${domain ? `; Domain=${domain}` : ""}`;
}

export function readCookie(cookies: string, name: string) {
  const value = `; ${cookies}`.split(`; ${name}=`)[1]?.split(";")[0] ?? "";
  const form = name === VISITOR_COOKIE ? /^[\w.-]{1,128}$/ : /^[\w.%*+=&-]{1,1024}$/;
  return form.test(value) && !isJunk(value) ? value : undefined;
}

/** The part of an address's query that asks for a preview. A cookie can hold it as it is. */
export function previewQuery(address: string) {
  const query = [...new URLSearchParams(address.replace(/^[^?]*/, ""))];
  return `${new URLSearchParams(query.filter(([name]) => name.startsWith("preview.")))}`;
}

export function previewIn(query: string | undefined, pool: string) {
  const lines = new URLSearchParams(query).getAll(`preview.${pool}`).filter(Boolean);
  return lines.length ? lines : undefined;
}
