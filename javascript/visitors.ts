// What a server and a browser both read of a visitor: its cookies, and a preview link.

export const VISITOR_COOKIE = "stream_app_visitor";
// 400 days, the longest that browsers allow.
const COOKIE_SECONDS = 34_560_000;
const JUNK = /^(null|undefined|anonymous|none|nan|\[object object]|\s*|0{8}-[0-]{27})$/i;

export const isJunk = (id: string) => JUNK.test(id);

// `randomUUID` is missing on plain HTTP.
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (bits) => bits.toString(36)).join("-");

export const pageCookie = (pool: string) => `stream_app_page_${encodeURIComponent(pool)}`;

/** An empty value deletes the cookie. */
export const cookie = (name: string, value: string, domain?: string) =>
  `${name}=${value}; Path=/; SameSite=Lax; Max-Age=${value ? COOKIE_SECONDS : 0}${domain ? `; Domain=${domain}` : ""}`;

export function readCookie(cookies: string, name: string) {
  const value = `; ${cookies}`.split(`; ${name}=`)[1]?.split(";")[0] ?? "";
  const longest = name === VISITOR_COOKIE ? 128 : 1024;
  return /^[\w.-]+$/.test(value) && value.length <= longest && !isJunk(value) ? value : undefined;
}

export function previewIn(address: string, pool: string) {
  const lines = new URLSearchParams(address.replace(/^[^?]*/, "")).getAll(`preview.${pool}`).filter(Boolean);
  return lines.length ? lines : undefined;
}
