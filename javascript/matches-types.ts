// Fails the type check if the code and client.d.ts, which is what users get, disagree.

import type * as declared from "./client.d.ts";
import * as written from "./index.ts";

written satisfies typeof declared;
